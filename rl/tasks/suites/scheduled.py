"""The solutions of the suites gemm and gptq: one for each valid schedule."""

from rl.forms.cards import Card
from rl.forms.gptq import gptq_schedules, gptq_source
from rl.forms.product import Product, product_schedules, product_source
from rl.forms.schedule import Schedule, Shape
from rl.problem import Problem

_BIAS_AND_GELU = """\
x += tl.load(bias + column, column < N)
x *= 0.5 + 0.5 * tl.erf(x * 0.70710678)"""
PRODUCTS = {
    "nn": Product("nn"),
    "tn": Product("tn"),
    "tf32": Product("tn", itemsize=4),
    "gelu": Product("tn", tail=_BIAS_AND_GELU, operands=("bias",)),
}


def kind_of(problem: Problem) -> str | None:
    """Problems of one kind, such as "tn" or "mlp", differ in their sizes alone."""
    return problem.id.split("_")[1] if problem.suite in ("gemm", "gptq") else None


def shapes_of(problem: Problem) -> list[Shape]:
    return [Shape(sizes["M"], sizes["N"], sizes["K"]) for sizes in problem.shapes]


def valid_schedules(problem: Problem, card: Card) -> list[Schedule]:
    """Those that suit all of its shapes. A problem of another suite has none."""
    if (kind := kind_of(problem)) is None:
        return []
    first, *others = (
        product_schedules(PRODUCTS[kind], shape, card)
        if kind in PRODUCTS
        else gptq_schedules(kind == "mlp", shape, card)
        for shape in shapes_of(problem)
    )
    common = set(first).intersection(*others)
    return [schedule for schedule in first if schedule in common]


def solution(problem: Problem, schedule: Schedule) -> str:
    """A whole file with `ModelNew`. The sizes stand right above the choices that they bear on."""
    (m, n, k), *others = shapes_of(problem)
    return f"# M, N, K = {m}, {n}, {k}\n" * (not others) + sizeless_solution(problem, schedule)


def sizeless_solution(problem: Problem, schedule: Schedule) -> str:
    """The same text for all problems of a kind."""
    if (product := PRODUCTS.get(kind := kind_of(problem) or "")) is None:
        return gptq_source(kind == "mlp", schedule)
    inputs = ", ".join(("a", "b", *product.operands))
    return f"""\
{product_source(product, schedule)}

class ModelNew(torch.nn.Module):
    def forward(self, {inputs}):
        return matmul({inputs})
"""
