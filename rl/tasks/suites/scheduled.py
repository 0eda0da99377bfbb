"""The solutions of the suites gemm and gptq: one for each valid schedule."""

from rl.forms.cards import Card
from rl.forms.gptq import gptq_schedules, gptq_source
from rl.forms.product import Product, product_schedules, product_source
from rl.forms.schedule import Schedule, Shape
from rl.problem import Problem

# GELU is max(x, 0) - |x| Φ(-|x|). With log2 Φ as a polynomial it is within 4e-6 of that, far below
# float16's rounding, in a third of the instructions of `tl.erf`.
GELU = """\
t = tl.abs(x)
p = 1.151 + t * (0.4596 + t * (0.05215 - t * (0.0072 - t * 0.00049)))
x = tl.maximum(x, 0) - t * tl.exp2(-1 - t * p)"""
_BIAS = "shift = tl.load(bias + column, column < N)"
PRODUCTS = {
    "nn": Product("nn"),
    "tn": Product("tn"),
    "tf32": Product("tn", itemsize=4),
    "gelu": Product("tn", tail=f"x += shift\n{GELU}", operands=("bias",), loads=_BIAS),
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
    sizes = f"# M, N, K = {m}, {n}, {k}\n" * (not others)
    if (product := PRODUCTS.get(kind := kind_of(problem) or "")) is None:
        return sizes + gptq_source(kind == "mlp", schedule)
    inputs = ", ".join(("a", "b", *product.operands))
    return f"""\
{sizes}{product_source(product, schedule)}

class ModelNew(torch.nn.Module):
    def forward(self, {inputs}):
        return matmul({inputs})
"""
