import codecs
import os
import subprocess
import sys
from dataclasses import replace

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rl.config.files import load_config
from rl.errors import ProblemError
from rl.tasks.catalog import BUILT_IN_SUITES, find_problem, load_problems
from rl.tasks.loading import HELD_OUT, load_tasks

SOURCE = """\
import torch

size = 8


class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2


def get_inputs():
    return [torch.randn(size)]
"""


def write(folder, name, text=SOURCE):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def ids_of(*sources, **filters):
    return [problem.id for problem in load_problems([str(each) for each in sources], **filters)]


@pytest.fixture
def kernelbench(tmp_path):
    """Laid out as KernelBench is, with files beside the problems that are none."""
    root = tmp_path / "checkout"
    for name in ["level1/23_Softmax", "level1/3_Add_", "level1/100_Loss", "level2/1_Conv"]:
        write(root, f"KernelBench/{name}.py")
    write(root, "scripts/run.py", "print('not a problem')")
    return root


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return path


def hub_row(**changes):
    return {"code": SOURCE, "level": 1, "name": "23_Softmax", "problem_id": 23} | changes


def test_built_in_suites_load_together_without_torch():
    script = (
        "import sys; from rl.tasks.catalog import BUILT_IN_SUITES, load_problems;"
        "print(len(load_problems(list(BUILT_IN_SUITES))), 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == [str(sum(len(ids_of(suite)) for suite in BUILT_IN_SUITES)), "False"]


def test_loading_runs_none_of_the_problem(tmp_path):
    marker = tmp_path / "ran"
    write(tmp_path, "a.py", f"open({str(marker)!r}, 'w')\n{SOURCE}")
    assert ids_of(tmp_path) == ["a"]
    assert not marker.exists()


def test_folder_is_read_at_any_depth_but_for_hidden_names(tmp_path):
    for name in ["b.py", "deep/er/a.py", "_draft.py", ".venv/c.py", "notes.txt"]:
        write(tmp_path, name)
    assert ids_of(tmp_path) == ["a", "b"]


def test_names_in_capitals_are_used(tmp_path, capsys):
    path = write(tmp_path, "B.PY")
    write(tmp_path, "Problems.toml", "version = 1\n[problem.B]\nlevel = 3".encode("utf-16"))
    assert [(each.id, each.level) for each in load_problems([str(tmp_path)])] == [("B", 3)]
    assert find_problem(str(path)).level == 3 and not capsys.readouterr().err
    write(tmp_path, "problems.toml", "version = 1")
    with pytest.raises(ProblemError, match=r"both Problems\.toml and problems\.toml"):
        ids_of(tmp_path)


def test_what_a_folder_passes_over_is_named_once(tmp_path, capsys):
    meant = [
        "_draft.py",
        "b.py.txt",
        "c.ipynb",
        "d.parquet",
        "level1/problem.toml",
        "problems.toml",
    ]
    for name in [*meant, "level1/a.py", "README.md", "__init__.py", "__pycache__/a.pyc", ".x/a.py"]:
        write(tmp_path, name)
    (tmp_path / "linked").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.py")
    assert ids_of(tmp_path) == ids_of(tmp_path, *BUILT_IN_SUITES, ids=["L1_a"]) == ["L1_a"]
    [warning] = capsys.readouterr().err.splitlines()
    assert f"passing over {', '.join(sorted([*meant, 'linked', 'pipe.py']))}. " in warning


@pytest.mark.parametrize(
    "text",
    [
        "from my_models import *",
        "from my_models import Model, get_inputs",
        "def define():\n    global Model, get_inputs\n    Model = get_inputs = 1\ndefine()",
        SOURCE + "rows: int\nsizes = [n for n in (1, 2)]\ndel sizes\n",
    ],
)
def test_any_way_to_define_a_problem_loads(tmp_path, text):
    assert find_problem(str(write(tmp_path, "a.py", text))).source == text


def test_a_source_past_the_limit_is_refused_in_a_file_and_in_a_row(tmp_path):
    text = SOURCE + "#" * 1_000_000
    table = write_parquet(tmp_path / "a.parquet", [hub_row(code=text)])
    for path in (write(tmp_path, "a.py", text), table):
        with pytest.raises(ProblemError, match="limit of 1,000,000 characters"):
            ids_of(path)


def test_one_file_under_two_folders_settings_is_two_problems(tmp_path):
    for folder, dtype in [("half", "float16"), ("full", "float32")]:
        write(tmp_path, f"{folder}/a.py")
        write(tmp_path, f"{folder}/problems.toml", f'version = 1\ndtype = "{dtype}"')
    with pytest.raises(ProblemError, match='two different problems are called "a"'):
        ids_of(tmp_path)


def test_kernelbench_checkout_gives_kernrl_style_ids_in_numeric_order(kernelbench):
    assert ids_of(kernelbench) == ["L1_3_Add_", "L1_23_Softmax", "L1_100_Loss", "L2_1_Conv"]


def test_the_shipped_config_holds_out_every_tenth_problem_and_never_sees_an_odd_one(tmp_path):
    for level in (1, 2, 3):
        for number in range(1, 101):
            name, result = f"Op_{101 - number}_x", f"x.op_{level}_{number}()"
            text = SOURCE.replace("x * 2", result)
            write(tmp_path, f"KernelBench/level{level}/{number}_{name}.py", text)
    config = load_config("kernelbench")
    ids = load_tasks(replace(config, tasks=replace(config.tasks, sources=(str(tmp_path),))))
    assert sorted(id.partition("_Op")[0] for id in ids) == sorted(
        f"{'' if number % 10 else HELD_OUT}L{level}_{number}"
        for level in (1, 2)
        for number in range(2, 101, 2)
    )


def test_problem_is_the_same_however_its_checkout_is_named(kernelbench):
    level = kernelbench / "KernelBench/level2"
    names = [kernelbench, kernelbench / "KernelBench", level]
    found = [find_problem(f"{name}:L2_1_Conv") for name in names]
    assert found == [find_problem(str(level / "1_Conv.py"))] * 3
    assert (found[0].suite, found[0].level, found[0].source) == ("kernelbench", 2, SOURCE)


def test_only_the_fusion_levels_may_call_the_library(kernelbench):
    assert find_problem(f"{kernelbench}:L1_3_Add_").library_ops == ()
    assert "convolution" in find_problem(f"{kernelbench}:L2_1_Conv").library_ops


@pytest.mark.parametrize("start", [".", "envs/kernrl", "envs/kernrl/problems"])
def test_kernrl_loads_from_any_depth_of_openenv(tmp_path, start):
    write(tmp_path, "envs/kernrl/problems/level10/2_Hash.py")
    write(tmp_path, "envs/kernrl/client.py", "pass")
    (problem,) = load_problems([str(tmp_path / start)])
    assert (problem.id, problem.level, problem.suite) == ("L10_2_Hash", 10, "kernrl")


def test_levels_and_ids_narrow_the_choice(kernelbench):
    assert ids_of(kernelbench, levels=[2]) == ["L2_1_Conv"]
    assert ids_of(kernelbench, ids=["L1_23_Softmax"]) == ["L1_23_Softmax"]
    assert ids_of(kernelbench, levels=[1], ids=["L?_1*"]) == ["L1_100_Loss"]


def test_problem_named_twice_is_loaded_once():
    assert ids_of("core", "core", ids=["relu", "rel?"]) == ["relu"]


def test_different_problems_with_one_id_are_refused(tmp_path):
    path = write(tmp_path, "relu.py")
    with pytest.raises(ProblemError, match=f'called "relu".*{path}'):
        ids_of("core", tmp_path)


@pytest.mark.parametrize(
    ("sources", "filters", "message"),
    [
        ([], {}, "no source"),
        ([""], {}, "no suite, file or folder"),
        (["croe"], {}, 'Did you mean "core"'),
        (["core"], {"ids": ["relu", "sofmax"]}, 'Did you mean "softmax"'),
        (["core"], {"levels": [1, 9]}, "level 9. Their levels are 1, 2, 3, 4, 5, 6, 7"),
        (["core"], {"levels": [4], "ids": ["relu"]}, "level 4. Their levels are 1"),
        (["core"], {"ids": ["gemm_nn_3x5x7"]}, "no problem of core"),
    ],
)
def test_choice_that_finds_nothing_says_what_is_near(sources, filters, message):
    with pytest.raises(ProblemError, match=message):
        load_problems(sources, **filters)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("layernorm", 'Did you mean "layer_norm"'),
        ("L1_23_Softmax", "CHECKOUT:L1_23_Softmax"),
        ("core", "core:ID"),
        ("core:row_*", "matches .* problems"),
        ("x" * 5000, "cannot be used as a path"),
    ],
    ids=lambda value: value[:20],
)
def test_name_of_no_single_problem_is_explained(name, message):
    with pytest.raises(ProblemError, match=message):
        find_problem(name)


def test_missing_file_names_its_nearest_neighbour(tmp_path):
    write(tmp_path, "double.py")
    with pytest.raises(ProblemError, match=r'does not exist. Did you mean "double.py"'):
        find_problem(str(tmp_path / "doubel.py"))


def test_empty_folder_is_refused(tmp_path):
    with pytest.raises(ProblemError, match="holds no problems"):
        ids_of(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SOURCE.replace("x * 2", "x *"), r"a\.py, line 8: invalid syntax"),
        (SOURCE + "return 1\n", r"a\.py, line 13: 'return' outside function"),
        (SOURCE.replace("class Model", "class ModelNew"), "does not define `Model`"),
        (SOURCE.replace("def get_inputs", "def inputs"), "does not define `get_inputs`"),
        (b"\x80\xff" * 9, "line 1: this is not UTF-8 text"),
        ("a = 1\0", "null bytes"),
    ],
    ids=["syntax", "return", "no model", "no inputs", "binary", "null"],
)
def test_broken_file_is_named_with_its_cause(tmp_path, text, message):
    write(tmp_path, "a.py", text)
    with pytest.raises(ProblemError, match=message):
        ids_of(tmp_path)


@pytest.mark.parametrize(
    "data",
    [codecs.BOM_UTF8 + SOURCE.encode(), SOURCE.replace("\n", "\r\n"), SOURCE.encode("utf-16")],
    ids=["bom", "crlf", "utf-16"],
)
def test_file_saved_on_windows_reads_the_same(tmp_path, data):
    assert find_problem(str(write(tmp_path, "a.py", data))).source == SOURCE


@settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.integers(0, len(SOURCE)), st.binary(max_size=8) | st.text(max_size=8).map(str.encode))
def test_damaged_file_either_compiles_or_is_a_problem_error(tmp_path, place, junk):
    path = write(tmp_path, "a.py", SOURCE[:place].encode() + junk + SOURCE[place:].encode())
    try:
        problem = find_problem(str(path))
    except ProblemError as error:
        assert str(path) in str(error)
    else:
        assert "Model" in compile(problem.source, "a.py", "exec").co_names


def test_folder_settings_apply_to_all_and_yield_to_a_problems_own(tmp_path):
    write(tmp_path, "a.py")
    path = write(tmp_path, "b.py")
    settings = """
        version = 1
        level = 3
        cpu_shapes = [{ size = 5 }]
        [problem.b]
        level = 4
        shapes = [{ size = 100 }, { size = 7 }]
        allow_tf32 = false
        mode = "eval"
        dtype = "bfloat16"
    """
    write(tmp_path, "problems.toml", codecs.BOM_UTF8 + settings.encode())
    a, b = load_problems([str(tmp_path)])
    assert (a.level, a.shapes, a.cpu_shapes, a.allow_tf32) == (3, ({},), ({"size": 5},), True)
    assert (b.level, b.shapes, b.allow_tf32) == (4, ({"size": 100}, {"size": 7}), False)
    assert (a.mode, a.dtype, b.mode, b.dtype) == (None, None, "eval", "bfloat16")
    assert find_problem(str(path)) == b


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("level = 1", "must start with `version = 1`"),
        ("version = 1\nlevel = ", "problems.toml: not valid TOML: Invalid value"),
        ("version = 1\nshape = []", 'Did you mean "shapes"'),
        ("version = 1\nshapes = []", "must be a list of tables"),
        ("version = 1\nlevel = true", "must be a whole number"),
        ("version = 1\ndtype = 'half'", 'must be one of "float32", "float16", "bfloat16"'),
        ("version = 1\nmode = {}", 'must be one of "train", "eval"'),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "nested over 100 deep", id="deep"),
        ("version = 1\nproblem = 3", r"\[problem.NAME\]"),
        ("version = 1\n[problem.doubel]", 'Did you mean "double"'),
        ("version = 1\ncpu_shapes = [{ sizes = 3 }]", 'no module-level constant "sizes".*"size"'),
        ("version = 1\ncpu_shapes = [{ rows = 3 }]", r"in problems.toml sets.*\[problem.NAME\]"),
    ],
)
def test_bad_folder_settings_are_explained(tmp_path, text, message):
    write(tmp_path, "double.py")
    write(tmp_path, "problems.toml", text)
    with pytest.raises(ProblemError, match=message):
        ids_of(tmp_path)


@pytest.mark.parametrize("name", ["23_Softmax", "23_Softmax.py", "Softmax"])
def test_parquet_row_has_the_id_that_its_file_has(tmp_path, name):
    path = write_parquet(tmp_path / "data/level_1.parquet", [hub_row(name=name)])
    assert ids_of(path) == ids_of(tmp_path) == ["L1_23_Softmax"]
    assert find_problem(f"{path}:L1_23_Softmax").source == SOURCE


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"text": "a"}], 'no column "code"'),
        ([hub_row(), hub_row(code=None)], "row 2: code = None"),
        ([hub_row(code="def")], "row 1, line 1"),
    ],
)
def test_bad_parquet_is_explained(tmp_path, rows, message):
    with pytest.raises(ProblemError, match=message):
        ids_of(write_parquet(tmp_path / "a.parquet", rows))


def test_file_that_only_claims_to_be_parquet_is_refused(tmp_path):
    with pytest.raises(ProblemError, match="cannot be read as Parquet"):
        ids_of(write(tmp_path, "a.parquet", "version https://git-lfs"))


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """An offline hub client, with an empty cache of its own."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return tmp_path


def test_hub_data_set_is_read_through_the_hub_clients_cache(hub_cache):
    repository, commit = hub_cache / "datasets--ScalingIntelligence--KernelBench", "a" * 40
    write(repository, "refs/main", commit)
    for level in (1, 2):
        path = repository / f"snapshots/{commit}/data/level_{level}-00000-of-00001.parquet"
        write_parquet(path, [hub_row(level=level)])
    assert ids_of("kernelbench") == ["L1_23_Softmax", "L2_23_Softmax"]
    assert find_problem("hf:ScalingIntelligence/KernelBench:L2_23_Softmax").level == 2


def test_unreachable_hub_suggests_a_checkout(hub_cache):
    with pytest.raises(ProblemError, match=r"could not be downloaded.*Name a checkout"):
        ids_of("kernelbench")


def test_a_problem_is_found_by_its_path_by_its_source_and_as_itself(tmp_path):
    relu = find_problem("relu")
    (file := tmp_path / "mine.py").write_text(relu.source)
    assert {find_problem(each).source for each in (file, relu.source, relu)} == {relu.source}
    assert load_problems(file) == load_problems([file]) == [find_problem(str(file))]
    assert load_problems("core", relu.level, "relu") == [relu]
    with pytest.raises(ProblemError, match="not a dict"):
        find_problem({})
    with pytest.raises(ProblemError, match="Model"):
        find_problem("import torch\nx = 1\n")
