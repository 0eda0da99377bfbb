import pytest
import torch

from rl.scoring.verifier import variations
from rl.scoring.verifier.reference import Reference
from rl.scoring.verifier.tolerance import expect
from rl.tasks.generated import load_source, problem_named
from rl.tasks.generated.recipe import VERSION

PROBLEMS = load_source("generated/train:120:1") + load_source("generated/test:60:1")
CHANGES = [
    family[0].change
    for family in (variations.SIGNED, variations.NEGATIVE, variations.LARGE, variations.SMALL)
]


@pytest.fixture(scope="module")
def models():
    """With rows at full length, which is what makes a sum overflow."""
    built = []
    for problem in PROBLEMS:
        sizes = {name: size for name, size in problem.cpu_shapes[0].items() if name != "columns"}
        reference = Reference(problem, sizes, "cpu")
        model = reference.build(0, random_weights=False)
        built.append((problem, model, reference.inputs(0), reference.inputs(1)))
    return built


def test_outputs_are_finite_on_signed_and_rescaled_inputs(models):
    for problem, model, inputs, _ in models:
        for change in CHANGES:
            output = model(*map(change, inputs))
            assert output.isfinite().all(), problem.source
            assert output.dtype == inputs[0].dtype, problem.source


def test_outputs_depend_on_every_input(models):
    for problem, model, inputs, others in models:
        for index, other in enumerate(others):
            changed = [*inputs[:index], other * 200, *inputs[index + 1 :]]
            assert not torch.equal(model(*inputs), model(*changed)), (index, problem.source)


@pytest.mark.parametrize("number", [46, 160, 181, 327])
def test_a_sum_that_cancels_is_still_decided_by_its_reference(number):
    problem = problem_named(f"gen{VERSION}_train_L5_s0_{number}")
    reference = Reference(problem, {"rows": 32}, "cpu")
    model, (*inputs, weights) = reference.build(0, random_weights=False), reference.inputs(0)
    inputs.append(weights - weights.mean())
    own, exact = model(*inputs), model(*(each.double() for each in inputs))
    assert expect(own, exact, str(own.dtype).removeprefix("torch.")).undecided == 0
