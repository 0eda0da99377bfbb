"""The solutions of the suites gemm and gptq: one for each valid schedule."""

from bisect import bisect
from dataclasses import replace
from textwrap import indent

from rl.forms.cards import Card
from rl.forms.gptq import gptq_schedules, gptq_source
from rl.forms.product import Product, product_model, product_schedules
from rl.forms.schedule import Schedule, Shape
from rl.problem import Problem

# GELU is max(x, 0) - |x| Φ(-|x|). With log2 Φ as a polynomial it is within 4e-6 of that, far below
# float16's rounding, in a third of the instructions of `tl.erf`.
GELU = """\
t = tl.abs(x)
p = 1.151 + t * (0.4596 + t * (0.05215 - t * (0.0072 - t * 0.00049)))
x = tl.maximum(x, 0) - t * tl.exp2(-1 - t * p)
"""
_TAIL = "@triton.jit\ndef tail(x, shift):\n{}    return x"
# Every kind takes a bias, if only None, so a model has the tail's own lines alone to get right.
_BARE = Product(
    tail="x = tail(x, shift)",
    operands=("bias",),
    loads="shift = None if bias is None else tl.load(bias + column, column < N)",
    functions=_TAIL.format(""),
)
PRODUCTS = {
    "nn": _BARE,
    "tn": replace(_BARE, layout="tn"),
    "tf32": replace(_BARE, layout="tn", itemsize=4),
    "gelu": replace(
        _BARE, layout="tn", functions=_TAIL.format(indent(f"x += shift\n{GELU}", "    "))
    ),
}
_COMPUTED = {
    "nn": "a @ b",
    "tn": "a @ b.T",
    "tf32": "a @ b.T",
    "gelu": "gelu(a @ b.T + bias)",
    "matmul": "a @ weight",
    "mlp": "silu(a @ gate) * (a @ up)",
}


def kind_of(problem: Problem) -> str | None:
    """Problems of one kind, such as "tn" or "mlp", differ in their sizes alone."""
    return problem.id.split("_")[1] if problem.suite in ("gemm", "gptq") else None


def shapes_of(problem: Problem) -> list[Shape]:
    return [Shape(sizes["M"], sizes["N"], sizes["K"]) for sizes in problem.shapes]


def sizes_in_words(problem: Problem) -> str | None:
    """Of a product with one shape. A small model learns to go by words sooner than by digits."""
    if kind_of(problem) not in PRODUCTS or len(problem.shapes) != 1:
        return None
    [(m, n, k)] = shapes_of(problem)
    length = ("short", "moderate", "long")[bisect((2**9, 2**12), k)]
    area = ("tiny", "small", "medium", "large")[bisect((2**16, 2**19, 2**21), m * n)]
    return f"Sum: {length}. Result: {area}"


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
    if any(each.form == "tma" for each in common):  # Only that form launches its finish early.
        common -= {each for each in common if each.form == "plain" and each.split > 1}
    return [schedule for schedule in first if schedule in common]


def solution(problem: Problem, schedule: Schedule) -> str:
    """A whole file with `ModelNew`. It restates the problem right above the choices."""
    kind, ((m, n, k), *others) = kind_of(problem) or "", shapes_of(problem)
    opening = f"# {_COMPUTED[kind]}" + f" with M, N, K = {m}, {n}, {k}" * (not others)
    if kind not in PRODUCTS:
        return f"{opening}\n{gptq_source(kind == 'mlp', schedule)}"
    if words := sizes_in_words(problem):
        opening += f"\n# {words}"
    return f"{opening}\n{product_model(PRODUCTS[kind], schedule)}"
