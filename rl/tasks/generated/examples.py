"""The solved problems that a prompt can show: one for each layout of kernel."""

from dataclasses import replace
from typing import NamedTuple

from rl.problem import Problem
from rl.tasks.generated import operators as ops
from rl.tasks.generated.pytorch_source import pytorch_source
from rl.tasks.generated.recipe import Recipe, Step
from rl.tasks.generated.solution import solution_of
from rl.tasks.generated.suite import recipe_of


class Example(NamedTuple):
    problem: str
    solution: str


_SIZES = {"rows": 1024, "columns": 512}
# Both kinds of operand, as a small model cannot work out how a layout loads one that it lacks.
_OPERANDS = (
    Step(replace(ops.ADD, operand="column"), 0.0, "w1"),
    Step(ops.PRODUCTS[0], 0.0, "z1"),
)
RECIPES = {
    "elementwise": Recipe((Step(ops.ADD, 0.0, "z1"), Step(ops.RELU, 0.0)), _SIZES, "float32"),
    "by row": Recipe(_OPERANDS, _SIZES, "float32"),
    "by tile": Recipe(
        (Step(ops.LINEAR, 0.0), *_OPERANDS),
        {"rows": 1024, "depth": 96, "columns": 512},
        "float32",
    ),
}
EXAMPLES = {
    name: Example(pytorch_source(recipe).strip(), solution_of(recipe).strip())
    for name, recipe in RECIPES.items()
}


def example_for(problem: Problem) -> Example:
    """Of the layout that suits a generated problem. Any other gets the elementwise one."""
    recipe = recipe_of(problem)
    if not recipe or all(step.operator in ops.SAME_SHAPE for step in recipe.steps):
        return EXAMPLES["elementwise"]
    return EXAMPLES["by tile" if recipe.is_matmul else "by row"]
