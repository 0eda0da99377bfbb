"""Draws flat graphs as wide as the fragments of real models. Each level is one family."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from rl.graphs.graph import Graph, Size, Value
from rl.tasks.generated import operators as ops
from rl.tasks.generated.composer import may_follow
from rl.tasks.generated.operators import Operator
from rl.tasks.generated.recipe import SALT, Step, split_of, structure
from rl.tasks.generated.sketch import Sketch
from rl.tasks.generated.spans import INPUT, Span

# For each rank and dimension: the sizes to choose from, and the one for the CPU.
_CHANNELS = (16, 32, 48, 64, 128), 8
_SIDES = (30, 32, 56, 64, 126)
_SHAPES: dict[int, list[tuple[Sequence[int], int]]] = {
    1: [((1 << 22, 5_000_000), 1100)],
    2: [((1024, 3000, 4096), 37), ((64, 200, 1000, 1024, 4096, 8192), 24)],
    3: [((16, 32, 64), 3), _CHANNELS, ((768, 1000, 2048, 4096), 37)],
    4: [((16, 32, 64), 2), _CHANNELS, (_SIDES, 11), (_SIDES, 13)],
    5: [((8, 16), 2), _CHANNELS, ((7, 14, 16), 5), ((15, 30, 32), 6), ((15, 30, 32), 7)],
}
_LONG_ROWS = [((16, 256, 512), 3), ((32_768, 50_000, 131_072), 4500)]
_WIDTHS = (256, 768, 1000, 1024, 2048, 4096)
_POINTWISE = (*ops.SAME_SHAPE, *ops.WITH_TENSOR[:3], *ops.MORE_ACTIVATIONS)
# The families that the other levels have too. Alone, any other is always in the training split.
_SHARED = {each.family for each in (*ops.REDUCTIONS, *ops.NORMALISATIONS, *ops.SOFTMAXES)}
_SHARED.add(ops.LINEAR.family)


@dataclass(frozen=True)
class Drawn:
    graph: Graph
    cpu_sizes: dict[str, int]
    structure: str


class _Draw:
    """A graph as it grows, with the span of its last value."""

    def __init__(self, random: Random) -> None:
        self.random, self.pick, self.sketch = random, random.choice, Sketch()
        self.dtype = self.pick(("float32",) * 7 + ("bfloat16", "bfloat16", "float16"))
        self.steps: list[Step] = []
        self.sizes: dict[str, tuple[int, int]] = {}
        self.span = INPUT

    @property
    def x(self) -> Value:
        return self.sketch.scope["x"]

    def size(self, choices: Sequence[int], small: int) -> Size:
        self.sizes[name := f"n{len(self.sizes)}"] = self.pick(choices), small
        return Size(self.sizes[name][0], name)

    def start(self, *ranks: int, dims: Sequence[tuple[Sequence[int], int]] = ()) -> int:
        shape = [self.size(*dim) for dim in dims or _SHAPES[self.pick(ranks)]]
        last = len(shape) > 3 and self.random.random() < 0.5
        order = (0, *range(2, len(shape)), 1) if last else ()
        self.sketch.scope["x"] = self.sketch.given("x0", shape, self.dtype, order)
        return len(shape)

    def tensor(
        self, *shape: int, order: Sequence[int] = (), span: Span | None = None, dtype: str = ""
    ) -> str:
        name = f"x{len(self.sketch.inputs)}"
        return self.sketch.given(name, shape, dtype or self.dtype, order, span).name

    def add(self, family: str, expression: str, span: Span | None = None) -> None:
        self.steps.append(Step(Operator(family, expression, lambda x, c: x), 0.0))
        self.sketch.step(expression)
        self.span = span or self.span

    def pointwise(
        self, fewest: int, most: int, pool: Sequence[Operator] = _POINTWISE, keep_open: bool = False
    ) -> None:
        """With `keep_open`, for what would flatten a value that has been squashed or cut off."""
        for _ in range(self.random.randint(fewest, most)):
            shapes = self._operand_shapes()
            fitting = [
                each
                for each in pool
                if each.suits(self.span)
                and may_follow(each, self.steps)
                and (shapes or not each.operand)
                and (span := each.span(self.span, each.constants[-1])).size < 1e8
                and (not keep_open or (span.two_sided and span.size < 1e5))
                # A broadcast bound can level a whole row, whose norm is then only rounding.
                and not (keep_open and each.family == "choice")
            ]
            if not fitting:
                return
            operator, operand = self.pick(fitting), ""
            if operator.operand:
                shape = self.pick(shapes)
                operand = self.tensor(*shape, order=self.x.order * (shape == self.x.shape))
            self.steps.append(step := Step(operator, self.pick(operator.constants), operand))
            self.sketch.step(step.spell(operator.pytorch))
            self.span = operator.span(self.span, step.constant)

    def _operand_shapes(self) -> list[tuple[int, ...]]:
        """Of the sizes that the problem has names for."""
        shape = self.x.shape
        by_channel = (*shape[1:2], *(1,) * (len(shape) - 2))
        shapes = [shape, by_channel, by_channel, shape[-1:], (1, *by_channel)][: 2 * len(shape) - 1]
        return [each for each in shapes if all(isinstance(n, Size) or n == 1 for n in each)]

    def dim(self) -> int:
        long = [at for at, size in enumerate(self.x.shape) if size > 1]
        return self.pick(long + [at for at in long if at == 1] * 2)


def _reduce(draw: _Draw, dim: int | None = None) -> None:
    rank, keep = len(draw.x.shape), draw.pick((True, False))
    families = {"sum": "sum", "mean": "sum", "max": "extreme", "min": "extreme"}
    families |= {"amax": "extreme", "logsumexp": "logsumexp", "var": "variance", "norm": "length"}
    op = draw.pick(list(families))
    dims: object = draw.dim() if dim is None else dim
    if op in ("sum", "mean", "amax") and rank > 3 and draw.random.random() < 0.4:
        dims = tuple(range(2, rank))
    span = Span(0, draw.span.size) if op in ("var", "norm") else draw.span
    span = Span(span.low, 0) if op == "min" else span
    draw.add(families[op], f"torch.{op}(x, {dims}, {keep})", span)


def _softmax(draw: _Draw, dim: int | None = None) -> None:
    op = draw.pick(("softmax", "softmax", "log_softmax"))
    span = Span(0, 1) if op == "softmax" else Span(-2 * draw.span.size, 0)
    draw.add(op, f"torch.{op}(x, {draw.dim() if dim is None else dim})", span)


def _normalise(draw: _Draw, kinds: Sequence[str] = ()) -> None:
    shape = draw.x.shape
    kinds = kinds or ["layer", "rms", "group", "group", "batch", "batch", "instance"]
    kind = draw.pick([each for each in kinds if each != "instance" or len(shape) > 2])
    along = shape[-1:] if kind in ("layer", "rms") else shape[1:2]
    affine = kind == "batch" or draw.random.random() < 0.75
    weight, bias = (draw.tensor(*along) if affine and n else None for n in (1, kind != "rms"))
    if kind == "rms":
        family, call = "rms_norm", f"x.shape[-1:], {weight}, 1e-5"
    elif kind == "layer":
        family, call = "centre rms_norm", f"x.shape[-1:], {weight}, {bias}"
    elif kind == "group":
        groups = draw.pick([n for n in (2, 4, 8, 16) if shape[1] % n == 0 and shape[1] >= 4 * n])
        draw.sizes[repr(shape[1])] = shape[1], groups * (2 if len(shape) > 2 else 5)
        family, call = "group_norm", f"{groups}, {weight}, {bias}"
    elif kind == "batch":
        running = f"{draw.tensor(*along)}, {draw.tensor(*along, span=Span(0.5, 1.5))}"
        family, call = "batch_norm", f"{weight}, {bias}, {running}, {draw.pick((True, False))}"
    else:
        family, call = "instance_norm", f"{weight}, {bias}"
    draw.add(family, f"F.{kind}_norm(x, {call})", INPUT)


def _pool(draw: _Draw) -> None:
    count, width = len(draw.x.shape) - 2, draw.pick((2, 2, 3, 4))
    # The mean of what has been normalised is a constant.
    levelled = any(node.op.endswith(("_norm", "softmax")) for node in draw.sketch.nodes)
    kind = draw.pick(("max", "max", "avg", "avg", *["adaptive_avg"] * (not levelled)))
    if kind == "avg" and count == 3 and draw.dtype != "float32":
        kind = "max"  # PyTorch has no such average on the CPU.
    numbers = [width, draw.pick((width, width, 1, 2)), draw.pick((0, 0, width // 2))]
    numbers += [draw.pick((1, 1, 1, 2)) if width < 4 else 1] * (kind == "max")
    call = ", ".join(str((n,) * count) for n in ([1] if kind == "adaptive_avg" else numbers))
    draw.add(f"{kind}_pool", f"F.{kind}_pool{count}d(x, {call})")


def _around(step: Callable[[_Draw], None], *ranks: int) -> Callable[[_Draw], None]:
    def family(draw: _Draw) -> None:
        draw.start(*ranks)
        draw.pointwise(0, 2, keep_open=True)
        step(draw)
        _tail(draw, 2)

    return family


def _tail(draw: _Draw, most: int, keep_open: bool = False) -> None:
    """A softmax's values are so small that a sum would drown them. Its logarithm is far from zero,
    where most activations are flat."""
    families = {step.operator.family for step in draw.steps}
    pool: Sequence[Operator] = _POINTWISE
    if families & {"softmax", "log_softmax", "logsumexp"}:
        pool = (ops.SCALE, ops.PRODUCTS[0], *[ops.ADD] * ("softmax" not in families))
    elif families & {each.family for each in ops.REDUCTIONS}:  # One side would always win.
        pool = [each for each in pool if each.family != "choice"]
    draw.pointwise(0, most, pool, keep_open)


def _broadcasts(draw: _Draw) -> None:
    draw.start(1, 2, 3, 4, 4, 5)
    draw.pointwise(1, 5)


def _scan(draw: _Draw) -> None:
    draw.dtype = "float32"
    _around(lambda draw: draw.add("scan", f"torch.cumsum(x, {draw.dim()})"), 2, 2, 3)(draw)


def _loss(draw: _Draw) -> None:
    draw.dtype, op = "float32", draw.pick(("mse", "l1", "smooth_l1", "cross_entropy"))
    draw.start(*((2,) if op == "cross_entropy" else (1, 2, 2, 3)))
    draw.pointwise(0, 2, keep_open=True)
    if op == "cross_entropy":
        target = draw.tensor(draw.x.shape[0], span=Span(0, 23), dtype="int64")
    else:
        target = draw.tensor(*draw.x.shape)
    draw.add(f"{op}_loss", f"F.{op}_loss(x, {target}, reduction={draw.pick((1, 1, 2))})")


def _long_rows(draw: _Draw) -> None:
    draw.dtype = "float32"
    draw.start(dims=_LONG_ROWS)
    draw.pointwise(0, 2, keep_open=True)
    if step := draw.pick((_reduce, _softmax, None)):
        step(draw, 1)
    else:
        _normalise(draw, ("layer", "rms"))
    _tail(draw, 2)


def _product(draw: _Draw) -> None:
    kind = draw.pick(("linear", "linear", "linear", "matmul", "batched"))
    batch = [((4, 16), 3)] * (kind == "batched")
    draw.start(dims=[*batch, ((128, 1000, 1024, 4096), 37), (_WIDTHS, 45)])
    *batches, _, depth = draw.x.shape
    columns = draw.size(_WIDTHS, 70)
    if kind == "linear":
        weight = draw.tensor(columns, depth)
        bias = draw.tensor(columns) if draw.random.random() < 0.7 else None
        draw.add(kind, f"F.linear(x, {weight}, {bias})")
    else:
        order = draw.pick(((), (1, 0))) * (not batches)
        draw.add("matmul", f"x @ {draw.tensor(*batches, depth, columns, order=order)}")
    draw.pointwise(0, 4)


def _convolution(draw: _Draw, transposed: bool = False) -> None:
    count = draw.start(3, 4, 4, 5) - 2
    inputs, outputs, groups = draw.x.shape[1], draw.size((16, 32, 64), 6), "1"
    widths = [draw.pick((1, 3, 3, 3, 5)) for _ in range(count)]
    widths = widths if draw.random.random() < 0.3 else widths[:1] * count
    stride, padding = draw.pick((1, 1, 2)), draw.pick((0, min(widths) // 2))
    dilation = draw.pick((1, 1, 1, 2)) if max(widths) < 5 else 1
    shape: tuple[int, int] = (inputs, outputs) if transposed else (outputs, inputs)
    if not transposed and draw.random.random() < 0.2:
        del draw.sizes[repr(outputs)]
        shape, groups = (inputs, 1), "x.shape[1]"
    weight = draw.tensor(*shape, *widths, order=draw.x.order)
    bias = draw.tensor(shape[transposed]) if draw.random.random() < 0.5 else None
    each = [(n,) * count for n in (stride, padding, draw.pick((0, stride - 1)), dilation)]
    call = [*each[:3], groups, each[3]] if transposed else [*each[:2], each[3], groups]
    op = "conv_transpose" if transposed else "conv"
    draw.add(op, f"F.{op}{count}d(x, {weight}, {bias}, {', '.join(map(str, call))})")
    draw.pointwise(0, draw.pick((0, 3)))


_PAIRS: list[tuple[Callable[[_Draw], None], Callable[[_Draw], None]]] = [
    (_normalise, _pool),
    (_normalise, _softmax),
    (_softmax, _pool),
    (_pool, lambda draw: _softmax(draw, 1)),
    (_pool, lambda draw: _reduce(draw, 1)),
]


def _two_steps(draw: _Draw) -> None:
    draw.start(4, 5)
    draw.pointwise(0, 1, keep_open=True)
    first, second = draw.pick(_PAIRS)
    first(draw)
    _tail(draw, 1, keep_open=True)
    second(draw)
    _tail(draw, 1)


def _gradient(draw: _Draw) -> None:
    draw.start(2, 3, 4)
    op = draw.pick(("threshold", "gelu", "silu", "sigmoid", "tanh"))
    saved = draw.tensor(*draw.x.shape, order=draw.x.order)
    draw.add(f"{op}_backward", f"aten.{op}_backward(x, {saved})")
    draw.pointwise(0, 2, (ops.SCALE, ops.PRODUCTS[0], ops.ADD))
    if draw.random.random() < 0.5:
        draw.add("sum", f"torch.sum(x, {(0, *range(2, len(draw.x.shape)))})")


FAMILIES: dict[int, Callable[[_Draw], None]] = {
    7: _broadcasts,
    8: _around(_reduce, 2, 3, 4, 4, 5),
    9: _around(_softmax, 2, 3, 4, 4, 5),
    10: _around(_normalise, 2, 3, 4, 4, 5),
    11: _around(_pool, 3, 4, 4, 5),
    12: _two_steps,
    13: _long_rows,
    14: _scan,
    15: _loss,
    16: _gradient,
    17: _product,
    18: _convolution,
    19: lambda draw: _convolution(draw, transposed=True),
}


@functools.lru_cache(8)
def draw_graph(split: str, level: int, seed: int, index: int) -> Drawn:
    random = Random(f"{SALT} {split} {level} {seed} {index}")
    while True:
        FAMILIES[level](draw := _Draw(random))
        sums = any(node.op in ("sum", "linalg_vector_norm") for node in draw.sketch.nodes)
        if sums and draw.dtype == "float16":  # It could overflow.
            continue
        found = structure(draw.steps)
        alone = " " not in found and found not in _SHARED and level != 7
        if found and ("train" if alone else split_of(draw.steps)) == split:
            sizes = {name: (int(real),) * 3 for name, (real, _) in draw.sizes.items()}
            small = {name: each for name, (_, each) in draw.sizes.items()}
            return Drawn(draw.sketch.graph(sizes=sizes), small, found)
