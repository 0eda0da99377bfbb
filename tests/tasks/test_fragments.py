# ruff: noqa: F811
import functools
import importlib.metadata
from dataclasses import replace

import pytest
import torch

from rl.config.root import Config
from rl.config.table import TableConfig
from rl.config.tasks import TasksConfig
from rl.errors import ProblemError
from rl.evaluation.overlap import require_unseen
from rl.graphs.cutting import cut
from rl.graphs.spelling import problem_source
from rl.problem import Problem
from rl.scoring.verifier.reference import Reference
from rl.tasks.catalog import load_problems
from rl.tasks.chats import Lesson
from rl.tasks.flat import flat_mark, with_numbers, written_out
from rl.tasks.fragments import marks_of_parts, store, suite, worker
from rl.tasks.fragments.integers import with_ranges
from rl.tasks.fragments.shrinking import with_names
from rl.tasks.generated import worked_solution
from rl.tasks.kernels import KernelTask
from rl.tasks.likeness import by_mark, taught_in_parts
from rl.tasks.loading import load_tasks, measured_problems
from tests.tasks.test_families import fragment
from tests.teacher.cases import drawn, graph_of
from tests.teacher.conftest import interpreted, load  # noqa: F401

BENCHMARK = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.drop = nn.Conv2d(3, 8, 3), nn.Dropout(0.2)

    def forward(self, x):
        return self.drop(self.conv(x)).relu().softmax(1)

def get_inputs():
    return [torch.rand(4, 3, 9, 9)]
"""


def test_a_real_models_fragments_come_once_each_with_solutions_that_are_right(
    interpreted,
    load,
    monkeypatch,
):
    # In this process, which spares the import of transformers in another.
    here = functools.cache(torch.no_grad()(worker.of_model))
    monkeypatch.setattr(suite, "results_of", lambda jobs, _: [here(**job) for job in jobs])
    problems = load_problems("fragments/transformers:bert,bert")
    assert len({each.source for each in problems}) == len(problems) > 4
    # An id is a digest of what the prompt shows, so it holds in any source and on any machine.
    [gelu] = [each for each in problems if each.id == "gelu_1112032f80"]
    assert "torch.randn([10, 360, 3072])" in with_numbers(gelu)
    solved = [(each, source) for each in problems if (source := worked_solution(each))]
    assert len(solved) > 4
    for problem, source in solved:
        reference = Reference(problem, problem.cpu_shapes[0], "cpu")
        inputs, found = reference.inputs(0), load(source)(*reference.inputs(0))
        found = list(found) if isinstance(found, tuple) else [found]
        torch.testing.assert_close(found, reference.run(reference.build(0), inputs))
    sources = "".join(map(with_numbers, problems))
    assert "torch.randint(0, 30522, [" in sources  # All of the vocabulary.
    assert "torch.randint(-1, 2, [" in sources  # Both sides of a mask's `>= 0`.
    assert worked_solution(replace(gelu, source=gelu.source + "\n")) is None
    with pytest.raises(ProblemError, match=r"no such model.*bert"):
        worker.of_model("transformers", "berrt", "")


@pytest.mark.parametrize(
    ("expression", "shapes", "largest"),
    [
        ("F.group_norm(x, 8, y).flatten(2).softmax(2)", "20x96x56x56c 96", 3 * 16 * 11 * 11),
        ("torch.cat((-x[..., 32:], x[..., :32]), -1) * y", "20x360x64s 360x64", 3 * 9 * 64),
        ("x.view(20, 2, 48).mT.reshape(20, 96).exp()[:, 48:] * y", "20x2x48 48", 3 * 2 * 48),
    ],
)
def test_a_fragment_shrinks_for_the_cpu_and_is_still_shown_as_it_was(expression, shapes, largest):
    graph = graph_of(expression, drawn(shapes, "meta"))
    named, small = with_names(graph)
    assert written_out(problem_source(named)) == problem_source(graph)
    problem = replace(fragment("-x", "3"), source=problem_source(named))
    assert Reference(problem, small, "meta").inputs(0)[0].numel() == largest


@pytest.mark.parametrize(
    ("expression", "small", "real"),
    [
        ("F.embedding(y, x)", 3, 50),
        ("x.index_select(1, y)", 9, 40),
        ("x[:, y]", 9, 40),
        ("x[y]", 3, 50),
        ("x[y] + x[:, y].sum()", 2, 2),
    ],
)
def test_an_index_covers_its_dimension_and_never_leaves_it(expression, small, real):
    tensors = [torch.randn(50, 40, device="meta"), torch.zeros(600, device="meta").long()]
    [whole] = cut(graph_of(expression, tensors), lambda _: True).fragments.values()
    named, sizes = with_names(whole)
    source = problem_source(with_ranges(named))
    assert flat_mark(source) == flat_mark(problem_source(named)) is not None
    problem = replace(fragment("-x", "3"), source=source)
    for at, stop in ((sizes | {"n2": 600}, small), ({}, real)):
        reference = Reference(problem, at, "cpu")
        assert set(reference.inputs(0)[1].tolist()) == set(range(stop))
        assert reference.run(reference.build(0), reference.inputs(0))


def test_what_equals_a_fragment_of_the_benchmark_is_seen_and_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "_known", {})
    (benchmark := tmp_path / "KernelBench" / "level2").mkdir(parents=True)
    (benchmark / "1_Tail.py").write_text(BENCHMARK)
    (benchmark / "problems.toml").write_text('version = 1\nlibrary_ops = ["convolution"]')
    (own := tmp_path / "own").mkdir()
    problems = {
        "same": fragment("(x + y).relu().softmax(1)", "16x32x56x56c 32x1x1"),
        "other": fragment("(x + y).relu().softmax(2)", "16x32x56x56 32x1x1"),
    }
    for name, problem in problems.items():
        (own / f"{name}.py").write_text(problem.source)
    config = Config(tasks=TasksConfig((str(own),)), table=TableConfig((str(benchmark),)))
    assert list(load_tasks(config)) == list(load_tasks(config, "sft")) == ["other"]
    store._known.clear()  # From the disk now.
    monkeypatch.delattr(store, "_work")
    parts = marks_of_parts(measured_problems(config), config.table)
    same, other = (KernelTask(each, config.tasks) for each in problems.values())
    for task, seen in ((same, ["L2_1_Tail"]), (other, [])):
        assert list(taught_in_parts(parts, by_mark({"id": task}), [])) == seen
        assert list(taught_in_parts(parts, {}, [("chat", task.prompt()[-1]["content"])])) == seen


def test_no_lesson_is_kept_whose_text_would_then_be_refused_as_a_leak(tmp_path):
    shapes = {"test/a": "4x8 8", "train/same_steps": "2x4x8 4x1", "train/other": "4x8 4x8"}
    for name, each in shapes.items():
        (file := tmp_path / f"{name}.py").parent.mkdir(exist_ok=True)
        file.write_text(fragment("x * y" if "other" in name else "x + y", each).source)
    config = Config(
        tasks=TasksConfig((str(tmp_path / "train"),)),
        eval=replace(Config().eval, sources=(str(tmp_path / "test"),)),
    )
    tasks = load_tasks(config, "sft")
    require_unseen(config, {}, [Lesson(x.prompt(), "", id) for id, x in tasks.items()])
    assert list(tasks) == ["other"]


def test_a_benchmarks_code_is_cut_in_a_scratch_folder_and_under_the_scorers_caps(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "_known", {})
    monkeypatch.chdir(tmp_path)
    chatty = "import time\nopen('litter', 'w')\nprint('x' * (17 << 20), flush=True)\ntime.sleep(99)"
    with pytest.raises(ProblemError, match="chatty cannot be cut: its process printed more than"):
        suite.marks_of_parts([Problem("chatty", chatty)], TableConfig())
    assert not (tmp_path / "litter").exists()


def test_a_bad_source_or_a_missing_library_is_told_what_to_do(monkeypatch):
    with pytest.raises(ProblemError, match=r"must be fragments/LIBRARY.*torchvision"):
        load_problems("fragments/torchvison")

    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "version", absent)
    with pytest.raises(ProblemError, match=r"needs timm.*kernelsmith\[fragments\]"):
        load_problems("fragments/timm")
