"""Has the teacher solve a generated problem, in lines that follow its own."""

from rl.graphs.graph import Graph
from rl.tasks.generated.pytorch_source import LINEAR_CONSTRUCTOR
from rl.tasks.generated.recipe import Recipe
from rl.tasks.generated.sketch import Sketch
from rl.teacher import lesson
from rl.teacher.source import Style, write


def solution_of(recipe: Recipe, stepwise: bool = False) -> str:
    """With `stepwise`, comments quote each line of the problem above the code for it."""
    sketch, sizes = Sketch(), recipe.sizes
    *rows, columns = (size for name, size in sizes.items() if name != "depth")
    shapes = {"full": (*rows, columns), "column": (columns,), "row": (*rows, 1)}
    sketch.given("x", (*rows, sizes.get("depth", columns)), recipe.dtype)
    for step in recipe.with_operands:
        sketch.given(step.operand, shapes[str(step.operator.operand)], recipe.dtype)
    held = {"weight": (columns, sizes["depth"]), "bias": (columns,)} if recipe.is_matmul else {}
    for name, shape in held.items():
        sketch.given(name, shape, recipe.dtype)
    names, remarks = {}, {}
    for step in recipe.steps:
        line, before = step.spell(step.operator.pytorch), len(sketch.nodes)
        result = sketch.step(line.replace("self.linear(x)", "F.linear(x, weight, bias)"))
        for value in (node.makes[0] for node in sketch.nodes[before:]):
            names[value.name], remarks[value.name] = "x" * (value is result), f"x = {line}"
    ending = "one value for each row" if recipe.reduces else "all elements"
    style = Style(
        names,
        remarks if stepwise else {},
        ending * stepwise,
        LINEAR_CONSTRUCTOR.format(dtype=recipe.dtype) * recipe.is_matmul,
    )
    return write(sketch.graph(weights={name: f"linear.{name}" for name in held}), style)


def flat_solution(graph: Graph, stepwise: bool = False) -> str | None:
    from rl.graphs.spelling import statements  # Imports torch.

    remarks = {node.makes[0].name: statements(node)[-1] for node in graph.nodes if stepwise}
    return lesson(graph, remarks)
