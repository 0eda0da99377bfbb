"""A matrix product with an elementwise tail, written from a schedule.

Each choice stands once in the text, so a model that changes one number still has a right kernel.
They open the file, the weightiest first, so a model makes them before it writes what they decide.
"""

import itertools
from dataclasses import dataclass, replace
from textwrap import indent
from typing import Literal

from rl.forms.cards import Card
from rl.forms.schedule import Schedule, Shape, addressable, splits

IMPORTS = "import torch\nimport triton\nimport triton.language as tl\n"
TMA_IMPORT = "from triton.tools.tensor_descriptor import TensorDescriptor\n"
TMA_ALIGNMENT = 16
# For barriers, and for a row of the tail's operands.
_SMALL_BUFFERS = 3072


@dataclass(frozen=True)
class Product:
    layout: Literal["nn", "tn"] = "nn"
    """ "nn" is a[M, K] @ b[K, N], and "tn" is a[M, K] @ b[N, K].T, as in `nn.Linear`."""
    itemsize: int = 2
    """Of an element of a, of b and of the result. With 4, the product is in TF32."""
    tail: str = ""
    """Elementwise lines that change the float32 `x`. They may read `row`, `column`, `offsets`
    (into an M × N tensor), `mask`, `M`, `N` and the `operands`."""
    operands: tuple[str, ...] = ()
    """The names of the tail's contiguous tensors."""


def product_source(product: Product, schedule: Schedule) -> str:
    """Choices, imports, kernels and `matmul(a, b, *operands)`, which takes contiguous tensors."""
    s, tma = schedule, schedule.form != "plain"
    choices = f"# Form: {s.form}\nBM, BN, SPLIT = {s.m}, {s.n}, {s.split}\n"
    choices += f"BK, STAGES, WARPS, GROUP = {s.k}, {s.stages}, {s.warps}, {s.group}\n"
    parts = [f"{choices}\n{IMPORTS}{TMA_IMPORT * tma}", _kernel(product, s)]
    if s.split > 1:
        parts.append(finishing_kernel(product.tail, product.operands))
    return "\n\n".join([*parts, _launch(product, s)])


def product_schedules(product: Product, shape: Shape, card: Card) -> list[Schedule]:
    """All that compute this product on this card, whether fast or slow."""
    if not addressable(shape):
        return []
    aligned = not any(size * product.itemsize % TMA_ALIGNMENT for size in (shape.n, shape.k))
    forms: list[Literal["plain", "tma", "persistent"]] = ["plain"]
    forms += ["tma", "persistent"] if card.tma and aligned else []
    depths = [size // product.itemsize for size in (128, 256)]
    sides, found = (32, 64, 128, 256), []
    for form, m, n, k, warps, stages in itertools.product(
        forms, sides, sides, depths, (4, 8), (3, 4, 6)
    ):
        schedule = Schedule(m, n, k, warps, stages, form=form)
        # Beyond 128 sums a thread, registers spill. A small tile has no work for eight warps.
        if m * n > 128 * 32 * warps or (warps == 8 and m * n < 128 * 128):
            continue
        if shared_bytes(product, schedule) <= card.shared_memory:
            found += [schedule, replace(schedule, group=8)]
            if form != "persistent":
                found += [replace(schedule, split=each) for each in splits(shape, schedule, card)]
    return found


def shared_bytes(product: Product, schedule: Schedule) -> int:
    """At least what Triton asks for, unless the tail reads whole tiles of other tensors."""
    s, size = schedule, product.itemsize
    operands, result = s.stages * (s.m + s.n) * s.k * size, s.m * s.n * size
    if size == 4 and product.layout == "nn":
        operands += s.n * s.k * size  # The tensor cores take TF32 only along K, so b is turned.
    # A persistent program stores one tile while the operands of its next arrive. A float32 tile
    # needs no cast, and TMA then takes it before the operands are let go.
    together = s.form == "persistent" or (s.form == "tma" and size == 4)
    return _SMALL_BUFFERS + (operands + result if together else max(operands, result))


def finishing_kernel(tail: str, operands: tuple[str, ...]) -> str:
    places = "row, column = offsets // N, offsets % N\n" * ("row" in tail or "column" in tail)
    body = f"""\
offsets = tl.program_id(0) * 512 + tl.arange(0, 512)
mask = offsets < M * N
x = tl.load(parts + offsets, mask)
for part in tl.static_range(1, SPLIT):
    x += tl.load(parts + part * M * N + offsets, mask)
{places}{_lines(tail)}tl.store(out + offsets, x, mask)
"""
    arguments = f"parts, out, {_listed(operands)}M, N, SPLIT: tl.constexpr"
    return f"@triton.jit\ndef finish({arguments}):\n{indent(body, '    ')}"


def _kernel(product: Product, s: Schedule) -> str:
    tma, tn, split = s.form != "plain", product.layout == "tn", s.split > 1
    places = "row = i * BM + tl.arange(0, BM)[:, None]\n"
    places += "column = j * BN + tl.arange(0, BN)[None, :]\n"
    if tma:
        right = "b.load([j * BN, k]).T" if tn else "b.load([k, j * BN])"
        step = f"x = tl.dot(a.load([i * BM, k]), {right}, x)\n"
    else:
        right = "column * K + down" if tn else "down * N + column"
        step = f"""\
across, down = k + tl.arange(0, BK)[None, :], k + tl.arange(0, BK)[:, None]
left = tl.load(a + row * K + across, (row < M) & (across < K), 0.0)
right = tl.load(b + {right}, (down < K) & (column < N), 0.0)
x = tl.dot(left, right, x)
"""
    steps = "tl.program_id(1) * BK, K, tl.num_programs(1) * BK" if split else "0, K, BK"
    body = "i, j = tl.swizzle2d(tile // columns, tile % columns, rows, columns, GROUP)\n"
    body += places * (not tma) + "x = tl.zeros((BM, BN), tl.float32)\n"
    body += f"for k in range({steps}):\n{indent(step, '    ')}"
    if split or product.tail or not tma:
        body += places * tma + "offsets, mask = row * N + column, (row < M) & (column < N)\n"
    if split:
        body += "tl.store(c + tl.program_id(1) * M * N + offsets, x, mask)\n"
    else:
        body += _lines(product.tail)
        body += "c.store([i * BM, j * BN], x)\n" if tma else "tl.store(c + offsets, x, mask)\n"
    if s.form == "persistent":
        tiles = "tl.range(tl.program_id(0), rows * columns, tl.num_programs(0), flatten=True)"
        body = f"for tile in {tiles}:\n{indent(body, '    ')}"
    else:
        body = f"tile = tl.program_id(0)\n{body}"
    return f"""\
@triton.jit
def product(
    a, b, c, {_listed(() if split else product.operands)}M, N, K,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
):
    rows, columns = tl.cdiv(M, BM), tl.cdiv(N, BN)
{indent(body, "    ")}"""


def _launch(product: Product, s: Schedule) -> str:
    tn, split, operands = product.layout == "tn", s.split > 1, _listed(product.operands)
    body = f"(M, K), N = a.shape, b.shape[{0 if tn else 1}]\nout = a.new_empty(M, N)\n"
    body += "programs = triton.cdiv(M, BM) * triton.cdiv(N, BN)\n"
    if s.form == "persistent":
        body += "card = torch.cuda.get_device_properties(a.device)\n"
        body += "programs = min(programs, card.multi_processor_count)\n"
    result = "c" if split or s.form != "plain" else "out"
    if split:
        body += "c = a.new_empty(SPLIT, M, N, dtype=torch.float32)\n"
    if s.form != "plain":
        body += "a = TensorDescriptor.from_tensor(a, [BM, BK])\n"
        body += f"b = TensorDescriptor.from_tensor(b, {'[BN, BK]' if tn else '[BK, BN]'})\n"
        body += "c = TensorDescriptor.from_tensor(out, [BM, BN])\n" * (not split)
    body += f"""\
product[programs, SPLIT](
    a, b, {result}, {operands * (not split)}M, N, K, BM, BN, BK, GROUP, \
num_warps=WARPS, num_stages=STAGES
)
"""
    body += f"finish[(triton.cdiv(M * N, 512),)](c, out, {operands}M, N, SPLIT)\n" * split
    arguments = ", ".join(("a", "b", *product.operands))
    return f"def matmul({arguments}):\n{indent(body, '    ')}    return out\n"


def _lines(text: str) -> str:
    return f"{text.rstrip()}\n" if text else ""


def _listed(names: tuple[str, ...]) -> str:
    return "".join(f"{name}, " for name in names)
