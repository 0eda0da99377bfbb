"""The teacher on the generator's wide levels."""

import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.lessons import worked_out
from rl.graphs.cutting import as_problem, cut
from rl.graphs.flatten import flatten
from rl.scoring.verifier.reference import Reference
from rl.tasks.catalog import load_problems
from rl.tasks.flat import with_numbers
from rl.tasks.generated import problem_named, worked_solution
from rl.tasks.generated.levels import MODULES, WIDE_LEVELS
from rl.teacher import lesson
from tests.teacher.cases import drawn, graph_of

FLAT_LEVELS = [level for level in WIDE_LEVELS if level != MODULES]


@pytest.mark.parametrize("level", FLAT_LEVELS)
@settings(max_examples=3)
@given(number=st.integers(0, 10**6), stepwise=st.booleans())
def test_a_worked_solution_computes_what_its_problem_does(
    interpreted, load, level, number, stepwise
):
    problem = problem_named(f"gen2_train_L{level}_s0_{number}")
    reference = Reference(problem, problem.cpu_shapes[0], "cpu")
    inputs, source = reference.inputs(0), worked_solution(problem, stepwise)
    exact = [each.double() if each.is_floating_point() else each for each in inputs]
    found = load(source)(*inputs)
    found = found if isinstance(found, tuple) else (found,)
    for own, right in zip(found, reference.run(reference.build(0), exact), strict=True):
        error = 1e-3 if own.dtype == torch.float32 else 3e-2
        size = right.double().abs().mean().item()
        torch.testing.assert_close(own.double(), right.double(), rtol=error, atol=error * size)


def test_a_generated_problem_is_shown_as_the_fragment_that_is_cut_from_it():
    for problem in load_problems("generated/wide-train:32", FLAT_LEVELS):
        # Copies of statistics would be copied again. Without data, a norm forgets its layout.
        if re.search(
            r"training=True|(_norm|pool3d|softmax)\(.*contiguous", problem.source, re.DOTALL
        ):
            continue
        reference = Reference(problem, {}, "meta")
        graph = flatten(reference.build(0), reference.inputs(0))
        [fragment] = cut(graph, lambda _: True, frozenset()).fragments.values()
        # Without data an index has no range, and a function says defaults that its module omits.
        unsaid = r"randint\(0, \d+|, alpha=1.0|, min_val=-1.0, max_val=1.0"
        own, cut_out = (
            re.sub(unsaid, "", with_numbers(each)) for each in (problem, as_problem("", fragment))
        )
        assert own == cut_out


@pytest.mark.parametrize(
    ("expression", "shapes", "in_parts"),
    [
        ("F.batch_norm(x, None, None, training=True)", "64x128x126x126c", True),
        ("F.batch_norm(x, None, None, training=True)", "64x128x126x126", True),
        ("x.mean((2, 3))", "16x128x256x256c", True),
        ("x.mean((2, 3))", "16x128x256x256", False),
        ("x.mean(1)", "16x128x256x256c", False),
    ],
)
def test_a_lesson_does_not_leave_an_image_to_a_few_programs(expression, shapes, in_parts):
    assert ("parts = " in lesson(graph_of(expression, drawn(shapes, "meta")))) == in_parts


def test_a_lesson_has_no_number_that_a_model_would_have_to_work_out():
    for problem in load_problems("generated/wide-train:450", FLAT_LEVELS):
        assert not worked_out(with_numbers(problem), worked_solution(problem)), problem.id
    assert worked_out("F.max_pool2d(x0, [3, 3])", "for k in range(9):") == {9}
