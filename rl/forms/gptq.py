"""A product on 4-bit GPTQ weights, and the gated MLP of two, written from a schedule.

A few rows are bound by the weights' bytes, so the form "packed" multiplies them as they are. Many
rows are bound by the tensor cores, so the other forms unpack once a call, for an fp16 product.
"""

import itertools
from textwrap import indent

from rl.forms.cards import Card
from rl.forms.launching import LAUNCH, blocks, key_line
from rl.forms.product import IMPORTS, Product, product_schedules, product_source
from rl.forms.schedule import Schedule, Shape, addressable

GROUP_SIZE = 128
_STRIP = 32
_TILE_ROWS = (8, 16, 32)
# By warps: the registers that a thread can fill with one step's operands, and hardly spill.
_ROOM = {4: 64, 8: 96, 16: 48}
_MOST_STRIPS = 65_535
_WEIGHT = "qweight, qzeros, scales"
_GATE, _UP = (", ".join(f"{of}_{name}" for name in _WEIGHT.split(", ")) for of in ("gate", "up"))
_GATED = Product(
    tail="""\
if gate is not None:
    g = tl.load(gate + offsets, mask).to(tl.float32)
    x *= g * tl.sigmoid(g)""",
    operands=("gate",),
)

# Read the SASS after any change here: the loop has no SHFL and no STS. Triton gives a load's last
# axis to a thread, and its other axes, from the first on, to lanes and then to warps. The axes are
# so ordered that each thread loads the very words that the tensor cores want from it. Then every
# `permute` in it only renames registers. Loads in this order are three times as slow when Triton
# pipelines them, so the loop has one stage, and many warps keep the bus busy instead.
_STRIPS = """\
# A warp multiplies one group of 128 terms with a strip of 32 columns. The axes of what it loads are
# 4 lanes along K, 8 lanes along N or M, the warps, a lane's 4 words, and 16 adjacent bytes.
@triton.jit
def load_strip(qweight, qzeros, scales, group, N, K):
    lane = tl.arange(0, 4)[:, None, None, None, None]
    first = tl.program_id(1) * 32 + tl.arange(0, 8)[:, None, None, None] * 4 + lane * 0
    column = first + tl.arange(0, 4)
    mask = (group < K // 128) & (column < N)
    words = qweight + (group * 16 + lane) * N + column + tl.arange(0, 4)[:, None] * 4 * N
    words = tl.load(words, mask, eviction_policy="evict_first")
    zeros = tl.load(qzeros + (group * (N // 8) + first // 8), (group < K // 128) & (first < N))
    return words, zeros, tl.load(scales + (group * N + column), mask, 0.0)


@triton.jit
def load_rows(a, group, M, K, BM: tl.constexpr):
    part = tl.arange(0, BM // 2)[:, None]
    row = tl.program_id(0) * BM + part // 4 * 8 + tl.arange(0, 8)[:, None, None, None]
    a = a + row * K + group * 128 + tl.arange(0, 4)[:, None, None, None, None] * 8
    return tl.load(a + part % 4 * 32 + tl.arange(0, 8), (row < M) & (group < K // 128), 0.0)


@triton.jit
def as_halves(low, high):
    x = tl.join(low, high)
    x = tl.join(x.to(tl.int16), (x >> 16).to(tl.int16)).to(tl.float16, bitcast=True)
    return x.permute(2, 4, 1, 3, 0, 5, 6).reshape(x.shape[2], 32, 64)


@triton.jit
def by_column(x, BM: tl.constexpr):
    x = x.to(tl.float32)[:, :, :, :, :, None].broadcast_to(4, 8, x.shape[2], BM // 8, 4, 2)
    return x.permute(2, 4, 1, 3, 0, 5).reshape(x.shape[2], 32, BM)


@triton.jit
def strip_product(strip, rows, nibbles, BM: tl.constexpr):
    words, zeros, scale = strip
    rows = rows.reshape(4, 8, rows.shape[2], BM // 8, 4, 2, 2, 2).permute(2, 4, 0, 6, 5, 3, 1, 7)
    even, odd = rows.reshape(rows.shape[0], 64, BM, 2).split()
    # As float16, the bits of an even nibble stand for it times 2**-24, and an odd one's 2**-20.
    x = tl.dot(as_halves(words & nibbles << 4, words >> 8 & nibbles << 4), odd) * 0.0625
    x = tl.dot(as_halves(words & nibbles, words >> 8 & nibbles), even, x)
    ones = tl.full(words.shape, 0x3C003C00, tl.int32)
    sums = tl.dot(as_halves(ones, ones), odd, tl.dot(as_halves(ones, ones), even))
    zero = zeros >> tl.arange(0, 8)[:, None, None, None] % 2 * 16 + tl.arange(0, 4) * 4 & 15
    return (x - sums * by_column((zero + 1) * 2.0**-24, BM)) * by_column(scale, BM)


# `tl.sum` over warps would shuffle each value several times.
@triton.jit
def added(x):
    x = x.reshape(x.shape[0], 4, 8, x.shape[2]).permute(3, 2, 1, 0)
    x = x.reshape(x.shape[0], 32, x.shape[3])
    for _ in tl.static_range(5):
        if x.shape[2] > 1:
            left, right = x.reshape(x.shape[0], 32, x.shape[2] // 2, 2).split()
            x = left + right
    return x.reshape(x.shape[0], 32) * 2.0**24
"""

_UNPACK = f"""\
@triton.jit
def unpack(qweight, qzeros, scales, out, N):
    group = tl.program_id(1)
    word = group * 16 + tl.arange(0, 16)[:, None]
    column = tl.program_id(0) * 128 + tl.arange(0, 128)[None, :]
    words = tl.load(qweight + word * N + column, column < N)
    zero = tl.load(qzeros + group * (N // 8) + column // 8, column < N) >> column % 8 * 4 & 15
    scale = tl.load(scales + group * N + column, column < N)
    for i in tl.static_range(8):
        values = (words >> i * 4 & 15) - zero - 1
        tl.store(out + (word * 8 + i) * N + column, values.to(tl.float16) * scale, column < N)


def unpacked(qweight, qzeros, scales):
    groups, N = scales.shape
    {key_line("N", _WEIGHT.split(", "))}\
    out = scales.new_empty(groups * 128, N)
    launch(unpack, key, ({blocks("N", "128")}, groups, 1), qweight, qzeros, scales, out, N)
    return out
"""


def gptq_source(gated: bool, schedule: Schedule) -> str:
    """A whole file with `ModelNew`. `gated` is silu(a @ gate) * (a @ up)."""
    weights = f"{_GATE}, {_UP}" if gated else _WEIGHT
    if schedule.form == "packed":
        kernels, body = _packed_kernels(gated, schedule, weights), _launch(gated, weights)
    else:
        matmul = product_source(_GATED if gated else Product(), schedule, kept=True)
        kernels = f"{matmul}\n\n{_UNPACK}"
        body = f"return matmul(a, unpacked({_WEIGHT}))\n"
        if gated:
            body = f"gate = matmul(a, unpacked({_GATE}), None)\n"
            body += f"return matmul(a, unpacked({_UP}), gate)\n"
    head = f"class ModelNew(torch.nn.Module):\n    def forward(self, a, {weights}):\n"
    return f"{kernels}\n\n{head}{indent(body, ' ' * 8)}"


def gptq_schedules(gated: bool, shape: Shape, card: Card) -> list[Schedule]:
    found = []
    if shape.m > max(_TILE_ROWS):  # Up to there, unpacking would only add bytes.
        # A persistent program has no room for the gate's tile beside those of the product.
        whole = (each for each in product_schedules(Product(), shape, card) if each.split == 1)
        found += [each for each in whole if not (gated and each.form == "persistent")]
    if addressable(shape) and shape.n <= _STRIP * _MOST_STRIPS:
        for m, warps, groups in itertools.product(_TILE_ROWS, _ROOM, (1, 2)):
            if groups * (16 * (1 + gated) + 2 * m) <= _ROOM[warps]:
                k = groups * warps * GROUP_SIZE
                found.append(Schedule(m, _STRIP, k, warps, stages=1, form="packed"))
    return found


def _packed_kernels(gated: bool, s: Schedule, weights: str) -> str:
    sums = {"x": _GATE, "up": _UP} if gated else {"x": _WEIGHT}
    start = "".join(f"{name} = tl.zeros((WARPS, 32, BM), tl.float32)\n" for name in sums)
    loads = "".join(
        f"{name}_strips += (load_strip({weight}, group, N, K),)\n" for name, weight in sums.items()
    )
    products = "".join(
        f"{name} += strip_product({name}_strips[i], rows[i], nibbles, BM)\n" for name in sums
    )
    return f"""\
# Form: packed
BM, BK, WARPS = {s.m}, {s.k}, {s.warps}

{IMPORTS}

{_STRIPS}

@triton.jit(do_not_specialize=["M"])
def product(
    a, {weights}, c, M, N, K, nibbles,
    BM: tl.constexpr, BK: tl.constexpr, WARPS: tl.constexpr,
):
{indent(start, " " * 4)}\
    for start in tl.range(0, K // 128, BK // 128, num_stages=1):
        {"".join(f"{name}_strips, " for name in sums)}rows = {"(), " * len(sums)}()
        for step in tl.static_range(0, BK // 128, WARPS):
            group = start + step + tl.arange(0, WARPS)[:, None, None]
{indent(loads, " " * 12)}\
            rows += (load_rows(a, group, M, K, BM),)
        # Always true. Without a branch, the assembler delays each load until it is needed.
        if start + nibbles > 0:
            for i in tl.static_range(len(rows)):
{indent(products, " " * 16)}\
    y = added(x){" * tl.sigmoid(added(x)) * added(up)" * gated}
    row = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    column = tl.program_id(1) * 32 + tl.arange(0, 32)
    tl.store(c + row * N + column, y, (row < M) & (column < N))


{LAUNCH}"""


def _launch(gated: bool, weights: str) -> str:
    return f"""\
(M, K), N = a.shape, {"up_" * gated}scales.shape[1]
{key_line("M, N, K", ["a", *weights.split(", ")])}\
out = a.new_empty(M, N)
nibbles = 0x000F000F  # As a constant of the kernel, it would mask each half of a word apart.
registers = 168 if WARPS == 4 else None  # Three such programs then share a multiprocessor.
launch(
    product, key, ({blocks("M", "BM")}, {blocks("N", "32")}, 1), a, {weights},
    out, M, N, K, nibbles, BM, BK, WARPS, num_warps=WARPS, maxnreg=registers,
)
return out
"""
