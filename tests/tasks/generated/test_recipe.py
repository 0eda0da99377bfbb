"""The split, judged by what PyTorch computes and not by the generator's own idea of structure."""

import itertools
from dataclasses import replace

import torch
from hypothesis import given
from hypothesis import strategies as st

from rl.tasks.generated import operators
from rl.tasks.generated.composer import LEVELS, compose
from rl.tasks.generated.pytorch_source import pytorch_source
from rl.tasks.generated.recipe import Step, split_of, structure

INPUTS = torch.randn(4, 12, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def fingerprints(recipe):
    """Outputs with the constants taken out, operands at full size and the inputs in each order."""
    steps = [
        replace(step, constant=step.operator.constants[0])
        for step in recipe.steps
        if step.operator not in operators.CONSTANTS
    ]
    namespace = {}
    exec(pytorch_source(replace(recipe, steps=tuple(steps))), namespace)
    forward = namespace["Model"].forward
    for order in itertools.permutations(INPUTS[: len(recipe.inputs)] * 3):
        yield (forward(None, *order) * 1e4).round().long().numpy().tobytes()


def functions(split, count):
    recipes = [compose(split, level, 0, number) for level in LEVELS[:-1] for number in range(count)]
    return {
        fingerprint: structure(recipe.steps)
        for recipe in recipes
        if len(recipe.inputs) <= 3
        for fingerprint in fingerprints(recipe)
    }


def test_no_test_problem_computes_what_a_training_problem_does():
    train, test = functions("train", 300), functions("test", 100)
    assert len(train) > 1000 and len(test) > 300
    assert [(train[each], test[each]) for each in train.keys() & test.keys()] == []


@given(st.sampled_from(["train", "test"]), st.sampled_from(LEVELS), st.integers(0), st.randoms())
def test_order_constants_and_broadcasting_never_move_a_problem_across(split, level, seed, random):
    full_size = dict(zip(operators.WITH_COLUMN_VALUES, operators.WITH_TENSOR, strict=True))
    steps = [
        Step(full_size.get(step.operator, step.operator), random.random())
        for step in compose(split, level, seed, 0).steps
    ]
    steps.append(Step(random.choice(operators.CONSTANTS), 2.0))
    random.shuffle(steps)
    assert split_of(steps) == split


def test_the_test_split_uses_no_operator_that_training_lacks():
    def used(split, count):
        recipes = (compose(split, level, 0, n) for level in LEVELS for n in range(count))
        return {step.operator for recipe in recipes for step in recipe.steps}

    assert used("test", 34) <= used("train", 333)
