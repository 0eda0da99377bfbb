"""A product on 4-bit GPTQ weights, and the gated MLP of two, written from a schedule.

A few rows are bound by the weights' bytes, so the form "packed" multiplies them as they are. Many
rows are bound by the tensor cores, so the other forms unpack once a call, for an fp16 product.
"""

import itertools
from dataclasses import replace
from textwrap import indent

from rl.forms.cards import Card
from rl.forms.product import (
    IMPORTS,
    Product,
    finishing_kernel,
    product_schedules,
    product_source,
)
from rl.forms.schedule import Schedule, Shape, addressable, splits

GROUP_SIZE = 128
# Up to this many rows, one tile has them all, and unpacking would only add bytes.
_ONE_TILE = 64
_WEIGHT = "qweight, qzeros, scales"
_GATE, _UP = (", ".join(f"{of}_{name}" for name in _WEIGHT.split(", ")) for of in ("gate", "up"))
_GATED = Product(
    tail="""\
if gate is not None:
    g = tl.load(gate + offsets, mask).to(tl.float32)
    x *= g * tl.sigmoid(g)""",
    operands=("gate",),
)

# Read the SASS after any change here. Triton keeps the weights in the tensor cores' own layout only
# if nothing but loads, views and constants leads up to `tl.dot`: a `tl.arange` of shifts, or a zero
# point, sends them through shared memory at over three times the instructions. So the zero point
# and the scale follow the product. Scales are read in pairs, as a load of 2 bytes is not pipelined.
_GROUP_PRODUCT = """\
@triton.jit
def group_product(right, sums, qweight, qzeros, scales, group, column, N, BN: tl.constexpr):
    byte = tl.program_id(1) * BN * 4 + tl.arange(0, BN * 4)
    word = group * 16 + tl.arange(0, 16)[:, None]
    w = tl.load(qweight.to(tl.pointer_type(tl.uint8)) + word * N * 4 + byte, byte < N * 4)
    w = w.reshape(16, BN, 4).permute(1, 0, 2)
    # As float16, the bits of a value stand for it times 2**-24.
    w = tl.join(w & 15, w >> 4).reshape(BN, 128).to(tl.int16).to(tl.float16, bitcast=True)
    zero = tl.load(qzeros + group * (N // 8) + column // 8, column < N) >> column % 8 * 4 & 15
    scale = tl.load(scales.to(qzeros.dtype) + group * (N // 2) + column // 2, column < N)
    scale = (scale >> column % 2 * 16).to(tl.int16).to(tl.float16, bitcast=True)
    return (tl.dot(w, right) * 2.0**24 - (zero + 1) * sums) * scale
"""

_UNPACK = """\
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
    out = scales.new_empty(groups * 128, N)
    unpack[triton.cdiv(N, 128), groups](qweight, qzeros, scales, out, N)
    return out
"""


def gptq_source(gated: bool, schedule: Schedule) -> str:
    """A whole file with `ModelNew`. `gated` is silu(a @ gate) * (a @ up)."""
    weights = f"{_GATE}, {_UP}" if gated else _WEIGHT
    if schedule.form == "packed":
        kernels, body = _packed_kernels(gated, schedule, weights), _launch(gated, schedule, weights)
    else:
        kernels = f"{product_source(_GATED if gated else Product(), schedule)}\n\n{_UNPACK}"
        body = f"return matmul(a, unpacked({_WEIGHT}))\n"
        if gated:
            body = f"gate = matmul(a, unpacked({_GATE}), None)\n"
            body += f"return matmul(a, unpacked({_UP}), gate)\n"
    head = f"class ModelNew(torch.nn.Module):\n    def forward(self, a, {weights}):\n"
    return f"{kernels}\n\n{head}{indent(body, ' ' * 8)}"


def gptq_schedules(gated: bool, shape: Shape, card: Card) -> list[Schedule]:
    found = []
    if shape.m > _ONE_TILE:
        # A persistent program has no room for the gate's tile beside those of the product.
        whole = (each for each in product_schedules(Product(), shape, card) if each.split == 1)
        found += [each for each in whole if not (gated and each.form == "persistent")]
    if addressable(shape):
        tiles = (64, 4), (128, 4), (128, 8)
        for m, (n, warps), stages in itertools.product((16, 32, 64), tiles, (2, 3, 4, 6)):
            schedule = Schedule(m, n, GROUP_SIZE, warps, stages, form="packed")
            # A thread holds each sum three or four times over.
            if m * n <= 32 * 32 * warps and packed_bytes(gated, schedule) <= card.shared_memory:
                found.append(schedule)
                found += [replace(schedule, split=each) for each in splits(shape, schedule, card)]
    return found


def packed_bytes(gated: bool, schedule: Schedule) -> int:
    """At least the shared memory that Triton asks for."""
    weights = (1 + gated) * schedule.n * (GROUP_SIZE // 2 + 8)
    operands = schedule.stages * (2 * schedule.m * GROUP_SIZE + weights)
    return max(operands, 4 * schedule.m * schedule.n) + 4096


def _packed_kernels(gated: bool, s: Schedule, weights: str) -> str:
    sums = {"x": _GATE, "up": _UP} if gated else {"x": _WEIGHT}
    start = "".join(f"    {name} = tl.zeros((BN, BM), tl.float32)\n" for name in sums)
    step = "".join(
        f"        {name} += group_product(right, sums, {weight}, group, column, N, BN)\n"
        for name, weight in sums.items()
    )
    stores = "tl.store(c + offsets, x, mask)\n"
    tail = "x *= tl.sigmoid(x) * up\n" * gated
    if s.split == 1:
        stores, finish = tail + stores, ""
    else:
        stores = "offsets += tl.program_id(2) * M * N\n" + stores
        stores += "tl.store(c + tl.num_programs(2) * M * N + offsets, up, mask)\n" * gated
        ups = """\
up = tl.load(parts + SPLIT * M * N + offsets, mask)
for part in tl.static_range(SPLIT + 1, 2 * SPLIT):
    up += tl.load(parts + part * M * N + offsets, mask)
"""
        finish = "\n\n" + finishing_kernel(ups * gated + tail, ())
    return f"""\
{IMPORTS}
BM, BN = {s.m}, {s.n}
WARPS, STAGES, SPLIT = {s.warps}, {s.stages}, {s.split}


{_GROUP_PRODUCT}

@triton.jit
def product(
    a, {weights}, c, M, N, K,
    BM: tl.constexpr, BN: tl.constexpr, STAGES: tl.constexpr,
):
    row = tl.program_id(0) * BM + tl.arange(0, BM)[None, :]
    column = tl.program_id(1) * BN + tl.arange(0, BN)[:, None]
{start}\
    for group in tl.range(tl.program_id(2), K // 128, tl.num_programs(2), num_stages=STAGES):
        right = tl.load(a + row * K + group * 128 + tl.arange(0, 128)[:, None], row < M, 0.0)
        sums = tl.dot(tl.full((BN, 128), 1, tl.float16), right)
{step}\
    offsets, mask = row * N + column, (row < M) & (column < N)
{indent(stores, "    ")}{finish}"""


def _launch(gated: bool, s: Schedule, weights: str) -> str:
    split = s.split > 1
    parts = f"c = a.new_empty({'2, ' * gated}SPLIT, M, N, dtype=torch.float32)\n"
    finish = "finish[(triton.cdiv(M * N, 512),)](c, out, M, N, SPLIT)\n"
    return f"""\
(M, K), N = a.shape, {"up_" * gated}scales.shape[1]
out = a.new_empty(M, N)
{parts * split}\
product[triton.cdiv(M, BM), triton.cdiv(N, BN), SPLIT](
    a, {weights},
    {"c" if split else "out"}, M, N, K, BM, BN, STAGES, num_warps=WARPS,
)
{finish * split}\
return out
"""
