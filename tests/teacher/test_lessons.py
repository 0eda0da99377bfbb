"""The teacher on the generator's wide levels."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rl.graphs.flatten import flatten
from rl.scoring.verifier.reference import Reference
from rl.tasks.generated import load_source, problem_named, worked_solution
from rl.tasks.generated.wide import FAMILIES, draw_graph


@pytest.mark.parametrize("level", FAMILIES)
@settings(max_examples=4)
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
        size = right.abs().mean().item()
        torch.testing.assert_close(own.double(), right, rtol=error, atol=error * size)


def test_a_drawn_graph_is_the_one_that_flattening_its_problem_gives():
    def outline(graph):
        shapes = [(node.op, [tuple(map(int, x.shape)) for x in node.makes]) for node in graph.nodes]
        return [each for each in shapes if each[0] not in ("clone", "copy_")]

    for problem in load_source("generated/wide-train:26"):
        reference = Reference(problem, {}, "meta")
        flat = flatten(reference.build(0), reference.inputs(0))
        drawn = draw_graph("train", problem.level, 0, int(problem.id.rpartition("_")[2]))
        assert outline(flat) == outline(drawn.graph), problem.source
