"""Generated problems that are spelt as people write modules."""

from dataclasses import replace

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rl.config.files import load_config
from rl.scoring.judge import Judge
from rl.scoring.verifier.reference import Reference
from rl.tasks.families import families_of
from rl.tasks.flat import flat_mark, remarked_mark, shrunk
from rl.tasks.generated import load_source, problem_named, worked_solution
from rl.tasks.generated.levels import MODULES
from rl.tasks.generated.suite import address_of, flat_form
from rl.tasks.generated.wide import draw_graph
from rl.tasks.loading import load_tasks

SOURCE = "generated/wide-train:180"


def modules():
    return [each for each in load_source(SOURCE) if each.level == MODULES]


@settings(max_examples=150)
@given(number=st.integers(0, 10**6))
@torch.no_grad()
def test_a_module_computes_what_the_flat_problem_does_that_its_solution_solves(number):
    problem = problem_named(f"gen2_train_L{MODULES}_s0_{number}")
    drawn = draw_graph(*address_of(problem.id))
    own = Reference(problem, problem.cpu_shapes[0], "cpu")
    flat = Reference(replace(problem, source=drawn.source), drawn.cpu_sizes, "cpu")
    model, inputs = own.build(0), own.inputs(0)
    scope = dict(zip(drawn.module.arguments, inputs, strict=True), self=model)
    given = [eval(text, scope) for text, _ in drawn.module.inputs.values()]
    assert [x.shape for x in given] == [x.shape for x in flat.inputs(0)]
    assert {*map(id, model.parameters())} <= {*map(id, given)}
    torch.testing.assert_close(model(*inputs), flat.build(0)(*given), equal_nan=True)


@settings(max_examples=50)
@given(number=st.integers(0, 10**6))
def test_a_modules_solution_has_the_mark_of_its_flat_form(number):
    problem = problem_named(f"gen2_train_L{MODULES}_s0_{number}")
    mark = remarked_mark(f"```python\n{worked_solution(problem)}```")
    assert mark and mark == flat_mark(flat_form(problem))


def test_the_scorer_accepts_a_modules_solution():
    with Judge(gpus=()) as judge:
        for sign in ("nn.Conv", "nn.Parameter", "dim=self.dim", ".T"):
            problem = next(each for each in modules() if sign in each.source)
            verdict = judge.judge(shrunk(problem), worked_solution(problem))
            assert verdict.status == "correct", verdict.feedback


def test_a_module_has_the_families_of_its_flat_form():
    for problem in modules():
        flat = replace(problem, id="flat", source=flat_form(problem))
        assert families_of(problem) == families_of(flat)
        assert ("nn.ConvTranspose" in problem.source) == (
            "transposed_convolution" in families_of(problem)
        )


def test_a_module_is_left_out_if_the_benchmark_has_its_fragment_or_its_class(tmp_path, monkeypatch):
    in_parts, as_class, other, *_ = modules()
    parts = {flat_mark(flat_form(in_parts)): "theirs"}
    monkeypatch.setattr("rl.tasks.loading.marks_of_parts", lambda *_: parts)
    elsewhere = (
        as_class.source.partition("def get_inputs")[0] + "def get_inputs():\n    return []\n"
    )
    (file := tmp_path / "theirs.py").write_text(elsewhere)
    tasks = load_tasks(load_config(tasks={"sources": [SOURCE]}, table={"sources": [str(file)]}))
    assert other.id in tasks and in_parts.id not in tasks and as_class.id not in tasks
