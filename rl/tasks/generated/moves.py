"""Adds to a draw the steps that span elements: reductions, softmaxes, norms and pools."""

import math
from collections.abc import Callable, Sequence

from rl.graphs.graph import Size
from rl.tasks.generated import operators as ops
from rl.tasks.generated.drawing import POINTWISE, Draw, Unfit
from rl.tasks.generated.spans import INPUT, Span

Move = Callable[[Draw], None]


def reduce(draw: Draw, dim: int | None = None) -> None:
    rank, keep = len(draw.x.shape), draw.chance(0.6)
    kinds = ["max", "max", "min", "min", "amax", *["logsumexp"] * 2 * (not draw.has("softmax"))]
    # The mean of what has been normalised is a constant.
    if not (draw.sketch.nodes and draw.sketch.nodes[-1].op.endswith(("_norm", "softmax"))):
        kinds += ["sum", "mean"] * 4 + [draw.pick(("var", "std", "norm"))]
    op = draw.pick(kinds)
    dims: object = draw.dim() if dim is None else dim
    if op in ("sum", "mean", "amax") and rank > 3 and draw.chance(0.45):
        dims = tuple(range(draw.pick((2, 2, 2, 1)), rank))
    elif op not in ("var", "std") and 1 in draw.x.shape[1:] and draw.chance(0.4):
        dims = draw.x.shape.index(1, 1)
    span = Span(0, draw.span.size) if op in ("var", "std", "norm") else draw.span
    draw.add(f"torch.{op}(x, {dims}, {keep})", Span(span.low, 0) if op == "min" else span)


def softmax(draw: Draw, dim: int | None = None) -> None:
    if draw.has("softmax"):
        raise Unfit
    op, shape = draw.pick(("softmax",) * 3 + ("log_softmax",)), draw.x.shape
    span = Span(0, 1) if op == "softmax" else Span(-2 * draw.span.size, 0)
    if len(shape) > 3 and all(isinstance(n, Size) for n in shape) and draw.chance(0.12):
        area = Size(math.prod(shape[2:]), f"({' * '.join(map(repr, shape[2:]))})")
        reshape(draw, *shape[:2], area)
        draw.add(f"torch.{op}(x, 2)", span)
        reshape(draw, *shape)
    else:
        draw.add(f"torch.{op}(x, {draw.dim() if dim is None else dim})", span)


def reshape(draw: Draw, *shape: int) -> None:
    draw.add("x.reshape()", shape=shape)


def normalise(draw: Draw, kinds: Sequence[str] = ()) -> None:
    shape = draw.x.shape
    kinds = kinds or ["layer", "layer", "rms", "instance"] + ["group", "batch"] * 4
    kind = draw.pick([each for each in kinds if each != "instance" or len(shape) > 2])
    last = shape[-draw.pick((1, 1, 1, 1, len(shape) - 1)) :]
    along = last if kind in ("layer", "rms") else shape[1:2]
    few = math.prod(shape[2:] if kind == "instance" else along) < 3
    if few or len(shape) < 2 or draw.has("softmax") or not all(isinstance(n, Size) for n in along):
        raise Unfit
    affine = kind == "batch" or draw.chance(0.3 if kind == "instance" else 0.85)
    weight, bias = (draw.tensor(*along) if affine and n else None for n in (1, kind != "rms"))
    eps = draw.pick((1e-5,) * 6 + (1e-6, 1e-3))
    if kind == "rms":
        call = f"x.shape[-{len(along)}:], {weight}"
    elif kind == "layer":
        call = f"x.shape[-{len(along)}:], {weight}, {bias}"
    elif kind == "group":
        least, most = (2, 32) if math.prod(shape[2:]) > 1 else (8, 512)
        counts = [2**n for n in range(1, 10) if 2**n <= min(most, shape[1] // least)]
        if draw.has("group_norm") or not (counts := [n for n in counts if shape[1] % n == 0]):
            raise Unfit
        groups = draw.pick(counts)
        draw.sizes[repr(shape[1])] = shape[1], groups * (2 if least == 2 else 5)
        call = f"{groups}, {weight}, {bias}"
    elif kind == "batch":
        running = f"{draw.tensor(*along)}, {draw.tensor(*along, span=Span(0.5, 1.5))}"
        momentum = draw.pick((0.1,) * 5 + (0.01, 0.2))
        call = f"{weight}, {bias}, {running}, {draw.chance(0.8)}, {momentum}"
    else:
        call = f"{weight}, {bias}"
    draw.add(f"F.{kind}_norm(x, {call}, eps={eps})", INPUT)


def pool(draw: Draw) -> None:
    count = len(draw.x.shape) - 2
    if count != len(draw.sketch.inputs[0].shape) - 2 or min(draw.x.shape[2:], default=1) == 1:
        raise Unfit
    levelled = draw.sketch.nodes and draw.sketch.nodes[-1].op.endswith(("_norm", "softmax"))
    kind = draw.pick(("max",) * 4 + ("avg",) * 3 + ("adaptive_avg",) * 2 * (not levelled))
    if kind != "max" and count == 3 and draw.dtype != "float32":
        kind = "max"  # PyTorch has no such average on the CPU.
    if kind == "adaptive_avg":
        return draw.add(f"F.adaptive_avg_pool{count}d(x, {(1,) * count})")
    width = draw.pick((2, 2, 2, 2, 3, 3, 4, *((5, 8, 12) if count == 1 else ())))
    stride, padding, dilation, up = width, 0, 1, False
    if draw.chance(0.35) and width**count < 64:
        stride, padding = draw.pick((1, 2, 2, 3)), draw.pick((0, 1, width // 2))
        dilation = draw.pick((1, 1, 1, 2, 3)) if kind == "max" else 1
        up = draw.chance(0.3) and not padding
    draw.room = (draw.room + 2 * padding - dilation * (width - 1) - 1) // stride + 1
    if draw.room < 1 + (not draw.has("pool1d", "pool2d", "pool3d")):
        raise Unfit
    numbers = [width, stride, padding, *[dilation] * (kind == "max")]
    draw.add(f"F.{kind}_pool{count}d(x, {', '.join(str((n,) * count) for n in numbers)}, {up})")


def tail(draw: Draw, most: int, keep_open: bool = False) -> None:
    """A softmax's values are so small that a sum would drown them. Its logarithm is far from zero,
    where most activations are flat."""
    suited: Sequence[ops.Operator] = POINTWISE
    if draw.has("softmax"):
        suited = (ops.SCALE, ops.PRODUCTS[0], ops.ADD if draw.has("log_softmax") else ops.TANH)
    elif draw.has("sum", "max", "min", "exp", "var", "std", "vector_norm"):
        # One side would always win, or a curve be flat.
        suited = [each for each in suited if each.family not in ("choice", *ops.SQUASHING)]
    draw.pointwise(0, max(most, 0), suited, keep_open)


def chain(draw: Draw, *moves: Move) -> None:
    """With elementwise steps before, between and after them."""
    for done, move in enumerate(moves):
        spare = 5 - draw.work - len(moves) + done
        tail(draw, min(spare, 3 - len(moves) // 2 - done), keep_open=True)
        move(draw)
    tail(draw, 5 - draw.work)


def any_moves(draw: Draw, counts: Sequence[int]) -> None:
    pools = [pool] * 5 * (len(draw.x.shape) > 2)
    moves: list[Move] = [*[reduce] * 4, *[softmax] * 2, *[normalise] * 4, *pools]
    if count := draw.pick(counts):
        chain(draw, *(draw.pick(moves) for _ in range(count)))
    else:
        draw.pointwise(1 - draw.work, 5 - draw.work)
