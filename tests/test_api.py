"""What `import rl` offers, used as a program would."""

import ast
import asyncio
import importlib
import inspect
import re
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import rl
from rl.scoring.guard.writing import MARK
from tests.runs import ROOT

RELU = ROOT / "tests/solutions/relu.py"
PROBLEM = ROOT / "examples/problems/peak_normalize.py"


def python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_all_but_the_jobs_and_trls_reward_load_without_torch():
    light = set(rl.__all__) - {"train", "sft", "evaluate", "optimize", "KernelReward"}
    script = "import rl, sys; [getattr(rl, name) for name in sys.argv[1:]]; print(*sys.modules)"
    assert not {"torch", "monarch", "transformers"} & set(python(script, *light).split())


def test_type_checkers_see_the_names_that_programs_get():
    seen = {
        name.name: getattr(importlib.import_module(node.module), name.name)
        for node in ast.walk(ast.parse(inspect.getsource(rl)))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rl.")
        for name in node.names
    }
    assert seen == {name: getattr(rl, name) for name in rl.__all__}
    assert set(rl.__all__) <= set(dir(rl)) and not hasattr(rl, "scroe")


@pytest.mark.parametrize("name", rl.__all__)
def test_every_public_name_has_a_docstring(name):
    # From the source, as a dataclass makes one up and a class inherits one.
    [definition] = ast.parse(inspect.getsource(getattr(rl, name))).body
    assert ast.get_docstring(definition)


@pytest.mark.parametrize(
    ("home", "name"),
    [
        ("rl.scoring.score", "score"),
        ("rl.scoring.judge", "Judge"),
        ("rl.config.scoring", "ScorerConfig"),
        ("rl.config.scoring", "RewardConfig"),
        ("rl.tasks.catalog", "find_problem"),
        ("rl.tasks.catalog", "load_problems"),
        ("rl.types", "Reply"),
        ("rl.types", "Verdict"),
        ("rl.errors", "ScorerFault"),
        ("rl.trl", "KernelReward"),
    ],
)
def test_a_released_import_path_is_still_the_real_home(home, name):
    assert getattr(rl, name).__module__ == home


@pytest.fixture(scope="module")
def judge():
    with rl.Judge(gpus=[]) as judge:
        yield judge


def test_a_problem_and_a_kernel_are_taken_in_every_form(judge):
    kernel = ROOT / "examples/kernels/peak_normalize.py"
    problem, text = rl.find_problem(PROBLEM), kernel.read_text()
    forms = [(problem, text), (PROBLEM, kernel), (str(PROBLEM), rl.Reply(text))]
    for pair in [*forms, (PROBLEM.read_text(), text)]:
        assert judge.judge(*pair).status == "correct"
    assert judge.check(PROBLEM) == []


def test_a_problems_file_is_read_again_after_an_edit(judge, tmp_path):
    (file := tmp_path / "mine.py").write_text(PROBLEM.read_text())
    assert judge.check(str(file)) == []
    file.write_text(f"import missing_module\n{PROBLEM.read_text()}")
    assert "missing_module" in judge.check(str(file))[0]


def test_a_reply_that_names_a_right_kernels_file_earns_nothing(judge):
    with pytest.warns(UserWarning, match="For a file, give a Path"):
        assert judge.judge("relu", str(RELU)).status == "no_code"


def test_score_reads_a_named_file_without_the_guard_of_optimize(tmp_path):
    (file := tmp_path / "my kernel.py").write_text(f"{RELU.read_text()}{MARK}1 / 0\n")
    with pytest.warns(UserWarning, match="without the guard"):
        assert rl.score("relu", str(file), device="cpu").status == "correct"


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: rl.score("relu", None), "not as a NoneType"),
        (lambda: rl.score("relu", Path("absent.py")), "absent.py cannot be read"),
        (lambda: rl.score("x = 1\n", "code"), "does not define `Model`"),
        (lambda: rl.score(object(), "code"), "a problem is an id"),
        (lambda: rl.train("quickstrat"), 'Did you mean "quickstart"'),
        (lambda: rl.train(steps=3), 'Did you mean "run.steps"'),
        (lambda: ThreadPoolExecutor(1).submit(rl.evaluate).result(), "from the main thread"),
    ],
)
def test_a_wrong_argument_is_named(call, complaint):
    with pytest.raises(rl.UsageError, match=complaint):
        call()


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ({}, [0]),
        ({"device": "cpu"}, []),
        ({"scorer": rl.ScorerConfig(device="cpu")}, []),
        ({"scorer": rl.ScorerConfig(gpus=(1,))}, [1]),
        ({"scorer": rl.ScorerConfig(gpus=(1,)), "device": "cuda"}, [1]),
    ],
)
def test_score_and_judge_take_the_gpu_that_is_asked_for_or_the_first(monkeypatch, given, used):
    def stop(_):
        raise InterruptedError

    asked = []
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("rl.scoring.devices._installed_gpus", lambda: 2)
    monkeypatch.setattr("rl.scoring.judge._visible", asked.append)
    monkeypatch.setattr("rl.scoring.judge.require_sandbox", stop)
    with pytest.raises(InterruptedError):
        rl.score("relu", "code", **given)
    assert asked == used
    with pytest.raises(InterruptedError):
        rl.Judge(given.get("scorer"), gpus=[] if given.get("device") == "cpu" else None)
    assert asked == used * 2


def test_a_job_runs_inside_a_notebooks_loop_and_leaves_its_signal_handlers(monkeypatch):
    async def measure(config, *_):
        return {"model": config.model.name}

    async def cell():
        before = signal.getsignal(signal.SIGINT)
        summary = rl.evaluate(model="mine")
        await asyncio.sleep(0)
        return summary, signal.getsignal(signal.SIGINT) is before

    monkeypatch.setattr("rl.jobs.measure", measure)
    assert asyncio.run(cell()) == ({"model": "mine"}, True)


def test_the_wheel_holds_every_file_that_the_package_reads(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    ours = {
        str(path.relative_to(ROOT))
        for path in (ROOT / "rl").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert held == ours | {f"rl/configs/{path.name}" for path in (ROOT / "configs").iterdir()}
    named = ("py.typed", "configs/quickstart.toml", "report/templates/page.html")
    assert {f"rl/{name}" for name in (*named, "tasks/suites/core/attention/attention.py")} <= held


def test_sections_may_be_dictionaries_and_a_problem_its_id():
    with pytest.raises(rl.KernelsmithError, match=r"scorer\.timeout"):
        rl.score("relu", "code", scorer={"timeout": -1})
    with pytest.raises(rl.KernelsmithError, match=r"reward\.baselin"):
        rl.Judge(reward={"baselin": "eager"})
    for call in (rl.train, lambda: rl.load_problems(None), lambda: rl.Judge("quickstart")):
        with pytest.raises(rl.KernelsmithError):
            call()
    problem = rl.load_problems("generated/train:1")[0]
    assert rl.worked_solution(problem.id) == rl.worked_solution(problem) is not None


def test_contributing_names_only_files_that_exist():
    named = re.findall(r"`((?:rl|tests)/[a-z_/.]*)`", (ROOT / "CONTRIBUTING.md").read_text())
    assert len(named) > 10 and [name for name in named if not (ROOT / name).exists()] == []
