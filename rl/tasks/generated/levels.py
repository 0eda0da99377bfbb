"""The wide levels. Each draws one kind of the fragments that real models have."""

import functools
import math

from rl.graphs.graph import Size
from rl.tasks.generated import moves
from rl.tasks.generated import operators as ops
from rl.tasks.generated.drawing import CHANNELS, WIDTHS, Draw, Unfit
from rl.tasks.generated.moves import Move
from rl.tasks.generated.spans import Span, within

_LONG_ROWS = [((16, 128, 256, 1024), 3), ((32_768, 50_000, 65_535, 131_072, 400_000), 4500)]
# cuDNN is quicker in channels-last, so that is what a fast model's fragments are given.
_LAST_AFTER_CONVOLUTION = 0.65


def _around(move: Move, *ranks: int) -> Move:
    def level(draw: Draw) -> None:
        draw.start(*ranks)
        move(draw) if draw.chance(0.2) else moves.chain(draw, move)

    return level


def _elementwise(draw: Draw) -> None:
    shape = draw.shape(1, 2, 2, 2, 3, 4, 4, 5)
    if len(shape) > 1 and draw.chance(0.15):  # As a reduction leaves it.
        shape = draw.pick(([shape[0], 1, *shape[2:]], [*shape[:2], *[1] * (len(shape) - 2)]))
    draw.start(shape=shape, order=(1, 0, 2) * (len(shape) == 3 and draw.chance(0.15)))
    draw.pointwise(1, draw.pick((1, 2, 3, 5)))
    draw.lay_back(0.4)


def _two_steps(draw: Draw) -> None:
    draw.start(2, 3, 4, 4, 5)
    moves.any_moves(draw, (2,))


def _after_convolution(draw: Draw) -> None:
    draw.start(3, 4, 4, 4, 4, 5, 5, 5, 5, last=_LAST_AFTER_CONVOLUTION)
    draw.add(f"x + {draw.tensor(*draw.by_channel())}")
    moves.any_moves(draw, (0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 2, 3))
    draw.lay_back(0.7)


def _in_a_row(draw: Draw) -> None:
    """Such steps take a kernel each, which is hard to learn, and chance seldom joins them."""
    draw.dtype, rank = "float32", draw.pick((2, 4, 4, 5, 5))
    shape = draw.shape(rank)
    if rank > 2:  # On the CPU too, a second window must fit.
        draw.room = 12
        for at, side in enumerate(shape[2:]):
            if side < draw.room + at:
                raise Unfit
            draw.sizes[repr(side)] = int(side), draw.room + at
    draw.start(shape=shape, last=_LAST_AFTER_CONVOLUTION)
    if rank > 2:
        draw.add(f"x + {draw.tensor(*draw.by_channel())}")
    choices: list[Move] = [*[moves.reduce] * 3, *[moves.pool] * 4 * (rank > 2)]
    chosen = [draw.pick(choices) for _ in range(draw.pick((2, 2, 3)))]
    if draw.chance(0.5):
        chosen[draw.pick((0, 0, -1))] = draw.pick((moves.softmax, moves.normalise))
    if draw.chance(0.5):
        moves.chain(draw, *chosen)
    else:
        for move in chosen:
            move(draw)
    draw.lay_back(0.7)


def _after_product(draw: Draw) -> None:
    if draw.chance(0.9):
        draw.start(2, 2, 2, 2, 3)
    else:  # As one channel, for a pool or a norm that is meant for images.
        rows, columns = draw.shape(2)
        pools, width = draw.chance(0.7), draw.pick((2, 2, 3, 4, 8, 12))
        draw.start(shape=[rows, 1, *[1] * (not pools and draw.chance(0.5)), columns])
        window = f"x, ({width},), ({width},), (0,)"
        pool = draw.pick((f"F.avg_pool1d({window})", f"F.max_pool1d({window}, (1,))"))
        draw.add(pool if pools else "F.instance_norm(x)")
        left = Size(columns // width, f"({columns} // {width})")
        moves.reshape(draw, rows, left if pools else columns)
    moves.any_moves(draw, (0, 0, 1, 1, 1, 1, 2))


def _scan(draw: Draw) -> None:
    draw.dtype = "float32"
    if draw.chance(0.25):
        draw.start(shape=draw.shape(dims=_LONG_ROWS))
    else:
        draw.start(2, 2, 3, 4)
    moves.tail(draw, 1, keep_open=True)
    dim, kind = draw.dim(), draw.pick(("plain",) * 3 + ("reversed", "product"))
    if kind == "product":  # Of factors near 1.
        draw.add(f"torch.cumprod(torch.tanh(x) * 0.01 + 1, {dim})")
    elif kind == "reversed":
        draw.add(f"torch.flip(torch.cumsum(torch.flip(x, ({dim},)), {dim}), ({dim},))")
    else:
        draw.add(f"torch.cumsum(x, {dim})")
        moves.tail(draw, 1)


def _loss(draw: Draw) -> None:
    draw.dtype = "float32"
    op = draw.pick(("mse", "l1", "smooth_l1", "huber", "cross_entropy", "kl", "", "", ""))
    draw.start(*((2,) if op in ("cross_entropy", "kl") else (1, 2, 2, 2, 3)))
    shape, reduction = draw.x.shape, draw.pick((1, 1, 2))
    if op == "kl":
        target = draw.tensor(*shape)
        return draw.add(f"F.kl_div(torch.log(x), {target}, 2) / {draw.random.randint(2, 9999)}")
    draw.pointwise(0 if op else 1, 2, keep_open=True)
    if not op:
        last = draw.pick(("x ** 2", "torch.abs(x)", "torch.clamp(x, min=0)", "torch.relu(x)"))
        return draw.add(f"torch.{draw.pick(('mean', 'sum'))}({last}, {tuple(range(len(shape)))})")
    if op == "cross_entropy":
        target = draw.tensor(shape[0], span=Span(0, 40), dtype="int64")
    else:
        target = draw.tensor(*shape)
    draw.add(f"F.{op}_loss(x, {target}, reduction={reduction})")


def _long_rows(draw: Draw) -> None:
    draw.dtype = "float32"
    draw.start(shape=draw.shape(dims=_LONG_ROWS))
    choices: list[Move] = [
        functools.partial(moves.reduce, dim=1),
        functools.partial(moves.softmax, dim=1),
        functools.partial(moves.normalise, kinds=("layer", "rms")),
        _written_out,
    ]
    draw.pick(choices)(draw) if draw.chance(0.3) else moves.chain(draw, draw.pick(choices))


def _product(draw: Draw) -> None:
    kind = draw.pick(("linear", "linear", "matmul", "matmul", "matmul", "batched", "vector"))
    count = 1 if kind == "batched" else draw.pick((0, 0, 0, 1, 2)) * (kind != "vector")
    rows = (128, 256, 1000, 1024, 2048, 3001, 4096)
    depths = (*WIDTHS, 2949, 65_536, 131_072, 500_000)
    shape = draw.shape(dims=[*[((4, 8, 16), 2)] * count, (rows, 19), (depths, 45)])
    turned = (1, 0) * (not count and kind == "matmul" and draw.chance(0.3))
    draw.sketch.scope["x"] = draw.sketch.given("x0", shape, draw.dtype, turned)
    columns = 1 if kind == "vector" else draw.size((*WIDTHS[:-3], 777), 70)
    if kind == "linear":
        weight = draw.tensor(columns, shape[-1])
        draw.add(f"F.linear(x, {weight}, {draw.tensor(columns) if draw.chance(0.7) else None})")
    else:
        batches = shape[:-2] * (kind == "batched")
        order = (1, 0) * (kind == "matmul" and draw.chance(0.3))
        draw.add(f"x @ {draw.tensor(*batches, shape[-1], columns, order=order)}")
    if kind != "vector" and draw.chance(0.06):
        _triangle(draw)
    draw.pointwise(0, draw.pick((0, 1, 4)))


def _triangle(draw: Draw) -> None:
    draw.add(f"torch.{draw.pick(('triu', 'tril'))}(x, {draw.pick((0, 0, 1, -1))})")


def _position(draw: Draw) -> None:
    if draw.dtype != "float32":  # Many would tie.
        raise Unfit
    draw.pointwise(0, 1, (ops.SCALE, ops.ADD))
    op = draw.pick(("argmax", "argmin"))
    draw.add(f"torch.{op}(x, {draw.dim()}, {draw.chance(0.3)})", dtype="int64")


def _reduction(draw: Draw) -> None:
    if draw.chance(0.85):
        return _around(moves.reduce, 2, 3, 3, 4, 4, 5)(draw)
    draw.start(2, 3, 3, 4)
    _position(draw)


def _convolution(draw: Draw, transposed: bool = False) -> None:
    count = draw.pick((1, 2, 2, 2, 3, 3))

    def each(*choices: int) -> tuple[int, ...]:
        numbers = tuple(draw.pick(choices) for _ in range(count))
        return numbers if draw.chance(0.3) else numbers[:1] * count

    widths = each(1, 2, 3, 3, 3, 3, 4, 5, 5, 7)
    # In three dimensions, more would take Triton's interpreter many seconds.
    far = (2, 3) if count < 3 else (2,)
    strides, dilations = each(1, 1, 1, 1, 2, *far), each(*(1,) * 8, *far)
    padded = draw.pick((0, 0, 1, 9))
    paddings = tuple(min(padded, width // 2) for width in widths)
    shape = draw.shape(count + 2)
    for at, side in enumerate(shape[2:]):
        reach = 0 if transposed else dilations[at] * (widths[at] - 1)
        draw.sizes[repr(side)] = int(side), reach + 2 + at // 2 + 40 // count**3
        if side < reach + 3 or math.prod(widths) > 125:
            raise Unfit
    inputs = own = shape[1]
    outputs: int = draw.size(CHANNELS[0][:-3], 5)
    draw.sizes[repr(inputs)], groups, made = (int(inputs), 2), 1, outputs
    if not transposed and draw.chance(0.2):
        groups, own, outputs, made = inputs, 1, inputs, inputs
    elif draw.chance(0.12):
        groups = draw.pick((2, 4))
        shape[1], made = (Size(groups * n, f"({groups} * {n})") for n in (inputs, outputs))
    draw.start(shape=shape)
    sides = (shape[1], outputs) if transposed else (made, own)
    weight = draw.sketch.given("x1", (*sides, *widths), draw.dtype, draw.x.order).name
    bias = draw.tensor(made) if draw.chance(0.4) else None
    more = tuple(map(min, each(0, 1, 1), (stride - 1 for stride in strides)))
    draw.sketch.scope["groups"] = groups
    call = f"{more}, groups, {dilations}" if transposed else f"{dilations}, groups"
    op = "conv_transpose" if transposed else "conv"
    draw.add(f"F.{op}{count}d(x, {weight}, {bias}, {strides}, {paddings}, {call})")
    draw.pointwise(0, draw.pick((0, 1, 3)))


def _gradient(draw: Draw) -> None:
    draw.start(2, 3, 4)
    op = draw.pick(("threshold", "gelu", "silu", "sigmoid", "tanh"))
    draw.add(f"aten.{op}_backward(x, {draw.tensor(*draw.x.shape, order=draw.x.order)})")
    draw.pointwise(0, 2, (ops.SCALE, ops.PRODUCTS[0], ops.ADD))
    if draw.chance(0.5):
        draw.add(f"torch.sum(x, {(0, *range(2, len(draw.x.shape)))})")


def _written_out(draw: Draw) -> None:
    """A norm, as a model's own code has it."""
    along, eps = f"{draw.dim()}, True", draw.pick((1e-5, 1e-6, 1e-8))
    forms = (
        f"x / torch.sqrt(torch.mean(x ** 2, {along}) + {eps})",
        f"x * torch.rsqrt(torch.mean(x ** 2, {along}) + {eps})",
        f"x / torch.{draw.pick(('mean', 'sum'))}(torch.abs(x), {along})",
        f"x / torch.norm(x, {along}, {draw.pick((2, 2.0))})",
        f"x - torch.{draw.pick(('mean', 'mean', 'amax', 'max', 'logsumexp'))}(x, {along})",
    )
    draw.add(draw.pick(forms), within(100))


def _scores(draw: Draw) -> None:
    """Of attention, with a mask."""
    *batch, length = draw.shape(dims=[((2, 8, 16), 2), ((4, 8, 12), 3), ((128, 197, 512, 1024), 9)])
    draw.sketch.scope["x"] = draw.sketch.given("x0", (*batch, length, length), draw.dtype)
    draw.pointwise(0, 1, ops.CONSTANTS[:2])
    mask = draw.tensor(*draw.pick(((), (1, 1))), length, length, dtype=draw.pick(("bool", "")))
    if draw.sketch.scope[mask].floating:
        mask = f"{mask} {draw.pick(('> 1', '< -0.5', '>= 0.8'))}"
    elif draw.chance(0.5):
        mask = draw.pick((f"torch.bitwise_not({mask})", f"{mask} == 0"))
    # A row that is masked whole with -inf has no softmax.
    softmax, relu = "torch.softmax(x, 3)", "torch.relu(x)"
    fill, last = draw.pick(
        ((-1e4, softmax), (-6e4, softmax), ("-inf", relu), (0.0, "x"), (-1, "x"))
    )
    draw.add(f"x.masked_fill({mask}, float('{fill}'))")
    draw.add(last)


def _by_hand(draw: Draw) -> None:
    if draw.chance(0.3):
        return _scores(draw)
    _around(_written_out, 2, 2, 3, 3, 4)(draw)


def _moved(draw: Draw) -> None:
    kind = draw.pick(("cat",) * 4 + ("slice", "flip", "pad", "triangle", "gather"))
    shape = draw.shape(2, 3, 4, 4)
    at = draw.pick((1, 1, len(shape) - 1))

    def resized(size: int) -> list[int]:
        return [*shape[:at], size, *shape[at + 1 :]]

    if kind == "slice":  # Its ends are numbers, so the CPU has that size too.
        shape[at] = draw.pick((8, 12, 16, 24))
    draw.start(shape=shape)
    draw.pointwise(kind == "slice", 1, (ops.RELU, ops.SCALE, ops.TANH, *[ops.ADD] * (at == 1)))
    if kind == "cat":
        lengths = [draw.size((16, 32, 48, 96), 3 + n) for n in range(draw.pick((1, 1, 2)))]
        parts = [draw.tensor(*resized(n), order=draw.x.order) for n in lengths]
        parts = [draw.pick((x, x, f"torch.relu({x})")) for x in parts]
        total = Size(shape[at] + sum(lengths), f"({' + '.join(map(repr, [shape[at], *lengths]))})")
        draw.add(f"torch.cat(({', '.join(['x', *parts])}), {at})", shape=resized(total))
        if draw.chance(0.25):
            moves.normalise(draw, ("batch",))
    elif kind == "slice":
        start, end = draw.pick(((0, 4), (2, 6), (4, None), (-3, None), (0, -2)))
        length = len(range(shape[at])[start:end])
        draw.add(f"x.slice({at}, {start}, {end})", shape=resized(length))
        draw.pointwise(1, 1, (ops.SCALE, *ops.CONSTANTS[2:]))
    elif kind == "flip":
        draw.add(f"torch.flip(x, ({at},))")
    elif kind == "pad":
        ends = [draw.random.randint(0, 3) for _ in range(draw.pick((1, 3)))] + [draw.pick((1, 2))]
        for back, (before, after) in enumerate(zip(ends[::2], ends[1::2], strict=True), 1):
            shape[-back] += before + after
        draw.add(f"F.pad(x, {tuple(ends)})", shape=shape)
    elif kind == "triangle":
        _triangle(draw)
    else:
        picked = resized(draw.pick((1, draw.size((4, 16), 3))))
        index = draw.tensor(*picked, span=Span(0, 2), dtype="int64")
        draw.add(f"torch.gather(x, {at}, {index})", shape=picked)
    draw.pointwise(0, 1)


def _for_a_module(draw: Draw) -> None:
    draw.dtype = "float32"
    shares = {
        7: 4,
        8: 2,
        9: 1,
        10: 2,
        11: 2,
        13: 1,
        14: 1,
        15: 1,
        17: 3,
        18: 4,
        19: 3,
        22: 2,
        23: 1,
    }
    WIDE_LEVELS[draw.random.choices(list(shares), list(shares.values()))[0]][0](draw)
    if draw.work > draw.pick((1, 1, 1, 2, 3, 5)):  # Most modules are short.
        raise Unfit


# Its graphs are spelt as people write modules.
MODULES = 25
# With each level, its share of a source. Most of a model's fragments follow a library's call.
WIDE_LEVELS: dict[int, tuple[Move, int]] = {
    7: (_elementwise, 3),
    8: (_reduction, 1),
    9: (_around(moves.softmax, 2, 3, 4, 4, 5), 1),
    10: (_around(moves.normalise, 2, 3, 4, 4, 4, 5), 2),
    11: (_around(moves.pool, 3, 4, 4, 5), 1),
    12: (_two_steps, 1),
    13: (_long_rows, 1),
    14: (_scan, 1),
    15: (_loss, 1),
    16: (_gradient, 1),
    17: (_product, 1),
    18: (_convolution, 2),
    19: (functools.partial(_convolution, transposed=True), 1),
    20: (_after_convolution, 9),
    21: (_after_product, 4),
    22: (_by_hand, 1),
    23: (_moved, 1),
    24: (_in_a_row, 4),
    MODULES: (_for_a_module, 9),
}
