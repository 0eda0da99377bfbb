"""Has a large matrix product, with its tail, written in the form that is made for speed."""

import math
import re

from rl.forms.cards import Card
from rl.forms.choice import by_likely_speed
from rl.forms.product import Product, product_schedules, product_source
from rl.forms.schedule import Shape
from rl.graphs.graph import Graph
from rl.teacher.body import Body
from rl.teacher.launcher import Launcher
from rl.teacher.schedule import Kernel
from rl.teacher.terms import extent

# With fewer multiplications than this, no schedule is much better than another.
_LARGE = 1 << 27


def tuned_product(
    kernel: Kernel, body: Body, launcher: Launcher, graph: Graph, card: Card, allow_tf32: bool
) -> tuple[str, list[str]] | None:
    """Its imports and definitions, and the lines that call it. None where the form does not fit."""
    if not body.dot or body.dot.taps or len(kernel.stores) > 1:
        return None
    a, b = (each.memory for each in body.dot.operands if each.memory)
    out = kernel.stores[0][1]
    rows, columns, depth = (body.sizes.named[name] for name in ("rows", "columns", "depth"))
    if (a.axes, out.axes) != (rows + depth, rows + columns) or len(b.dims) != 2:
        return None
    shape = Shape(extent(rows), extent(columns), extent(depth))
    growth = math.prod(-(-most // size) for size, _, most in graph.sizes.values())
    if math.prod(shape) < _LARGE:
        return None
    if out.dtype != a.dtype or (a.dtype == "float32" and not allow_tf32):
        return None
    tail = re.sub(r"\bcolumns\b", "N", re.sub(r"\brows\b", "M", body.tail()))
    pointers = list(body.pointers.values())
    sizes = {
        name: value for name, value in body.sizes.values.items() if name not in body.sizes.named
    }
    product = Product(
        "tn" if b.axes == columns + depth else "nn",
        4 if a.dtype == "float32" else 2,
        tail,
        (*(name for name, _ in pointers), *sizes),
    )
    # TMA needs aligned sizes, which those that may change are not known to be. A persistent
    # program has no room in shared memory for a tail that reads whole tiles.
    forms = ["plain"] if graph.sizes else ["plain", "tma", *["persistent"] * ("=mask" not in tail)]
    grown = set(product_schedules(product, Shape(*(growth * n for n in shape)), card))
    valid = product_schedules(product, shape, card)
    if not (fitting := [each for each in valid if each.form in forms and each in grown]):
        return None
    left = launcher.passed(a) + f".view(-1, {body.sizes.read(depth)})" * (len(a.dims) != 2)
    given = [left, launcher.passed(b), *(launcher.passed(each) for _, each in pointers)]
    call = f"matmul({', '.join([*given, *sizes.values()])})"
    view = f".view({launcher.shape(out, body.sizes)})" * (len(out.dims) != 2)
    schedule = by_likely_speed(fitting, shape, card)[0]
    return product_source(product, schedule), [f"{out.name} = {call}{view}"]
