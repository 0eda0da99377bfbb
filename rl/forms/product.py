"""A matrix product with an elementwise tail, written from a schedule.

Each choice stands once in the text, so a model that changes one number still has a right kernel.
They open the file, the weightiest first, so a model makes them before it writes what they decide.
"""

from dataclasses import dataclass, replace
from textwrap import indent
from typing import Literal

from rl.forms.cards import Card
from rl.forms.schedule import Form, Schedule, Shape, addressable, splits

IMPORTS = "import torch\nimport triton\nimport triton.language as tl\n"
TMA_IMPORT = "from triton.tools.tensor_descriptor import TensorDescriptor\n"
TMA_ALIGNMENT = 16
# For barriers, and for a row of the tail's operands.
_SMALL_BUFFERS = 3072
# Of a grid's second and third axes.
_GRID_LIMIT = 65_535
_SMALL, _MIDDLE = ((128, 3), (256, 3), (256, 6), (512, 4)), ((128, 3), (128, 6), (256, 4))
_SHARED = {
    (16, 32, 2): _SMALL,
    (32, 32, 4): _SMALL,
    (64, 32, 4): _SMALL,
    (64, 64, 4): _MIDDLE,
    (64, 128, 4): _MIDDLE,
    (128, 64, 4): _MIDDLE,
    (128, 128, 8): ((128, 3), (128, 6)),
}
_LARGE = {(128, 256, 8): ((128, 4),), (256, 128, 8): ((128, 4),)}
# By form, and by a tile's sides and warps: the bytes along K of a step, and the stages.
_TILES: dict[Form, dict[tuple[int, int, int], tuple[tuple[int, int], ...]]] = {
    "plain": _SHARED | {(128, 256, 8): ((128, 3),)},
    "tma": _SHARED | _LARGE | {(128, 128, 4): ((128, 3),)},
    "persistent": _LARGE | {(128, 128, 8): ((128, 3), (128, 5))},
}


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
    loads: str = ""
    """Lines that read a row or a column of them for the tail. They run ahead of the sum, which
    hides their wait, and may not read `offsets` or `mask`."""


def product_source(product: Product, schedule: Schedule) -> str:
    """Choices, imports, kernels and `matmul(a, b, *operands)`, which takes contiguous tensors."""
    s, tma, split = schedule, schedule.form != "plain", schedule.split > 1
    choices = f"# Form: {s.form}\nBM, BN, SPLIT = {s.m}, {s.n}, {s.split}\n"
    choices += f"BK, STAGES, WARPS, GROUP = {s.k}, {s.stages}, {s.warps}, {s.group}\n"
    imports = "import math\n" * (s.form != "persistent" and not split) + IMPORTS + TMA_IMPORT * tma
    parts = [f"{choices}\n{imports}", _kernel(product, s), *[_finish(product, tma)] * split]
    return "\n\n".join([*parts, _launch(product, s)])


def product_schedules(product: Product, shape: Shape, card: Card) -> list[Schedule]:
    """All that compute this product on this card, whether fast or slow."""
    if not addressable(shape):
        return []
    aligned = not any(size * product.itemsize % TMA_ALIGNMENT for size in (shape.n, shape.k))
    found = []
    for form, tiles in _TILES.items():
        if form != "plain" and not (card.tma and aligned):
            continue
        for (m, n, warps), pipelines in tiles.items():
            if max(-(-shape.m // m), -(-shape.n // n)) > _GRID_LIMIT:
                continue
            for depth, stages in pipelines:
                s = Schedule(m, n, depth // product.itemsize, warps, stages, form=form)
                if shared_bytes(product, s) <= card.shared_memory:
                    found.append(replace(s, group=8))
                    if form != "persistent":
                        found += [replace(s, split=each) for each in (1, *splits(shape, s, card))]
    return found


def shared_bytes(product: Product, schedule: Schedule) -> int:
    """At least what Triton asks for, unless the tail reads whole tiles of other tensors."""
    s, size = schedule, product.itemsize
    operands, result = s.stages * (s.m + s.n) * s.k * size, s.m * s.n * size
    if size == 4 and product.layout == "nn":
        operands += s.n * s.k * size  # The tensor cores take TF32 only along K, so b is turned.
    if s.form == "persistent":  # It stores half a tile while the operands of its next arrive.
        return _SMALL_BUFFERS + operands + result // 2
    # A float32 tile needs no cast, and TMA then takes it before the operands are let go.
    together = s.form == "tma" and size == 4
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
    if s.form == "persistent":
        body = "i, j = tl.swizzle2d(tile // columns, tile % columns, rows, columns, GROUP)\n"
        body += "i, j = i * BM, j * BN\n"
    elif split:
        body = "tl.extra.cuda.gdc_launch_dependents()\n" * tma
        body += "i, j = tl.program_id(0) * BM, tl.program_id(1) * BN\n"
    else:  # The grid's own order makes the bands, which spares each program four divisions.
        body = "i = (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * BM\n"
        body += "j = tl.program_id(1) * BN\n"
    if split or product.tail or not tma:
        body += "row, column = i + tl.arange(0, BM)[:, None], j + tl.arange(0, BN)[None, :]\n"
    if tma:
        step = f"x = tl.dot(a.load([i, k]), {'b.load([j, k]).T' if tn else 'b.load([k, j])'}, x)\n"
    else:
        right = "column * K + down" if tn else "down * N + column"
        step = f"""\
across, down = k + tl.arange(0, BK)[None, :], k + tl.arange(0, BK)[:, None]
left = tl.load(a + row * K + across, (row < M) & (across < K), 0.0)
right = tl.load(b + {right}, (down < K) & (column < N), 0.0)
x = tl.dot(left, right, x)
"""
    # A large tile has no registers to spare while it sums.
    early, late = (product.loads, "") if s.form != "persistent" else ("", product.loads)
    steps = "tl.program_id(2) * BK, K, tl.num_programs(2) * BK" if split else "0, K, BK"
    body += _lines(early) * (not split) + "x = tl.zeros((BM, BN), tl.float32)\n"
    body += f"for k in range({steps}):\n{indent(step, '    ')}"
    if split or not tma or "offsets" in product.tail or "mask" in product.tail:
        body += "offsets, mask = row * N + column, (row < M) & (column < N)\n"
    body += (_lines(late) + _lines(product.tail)) * (not split)
    sizes = "BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,"
    if split:
        body += "tl.store(c + tl.program_id(2) * M * N + offsets, x, mask)\n"
    elif s.form == "persistent":
        body += "left, right = x.to(c.dtype).reshape(BM, 2, BN // 2).permute(0, 2, 1).split()\n"
        body += "c.store([i, j], left)\nc.store([i, j + BN // 2], right)\n"
        tiles = "tl.range(tl.program_id(0), rows * columns, tl.num_programs(0), flatten=True)"
        body = f"for tile in {tiles}:\n{indent(body, '    ')}"
        body = f"rows, columns = tl.cdiv(M, BM), tl.cdiv(N, BN)\n{body}"
        sizes += " GROUP: tl.constexpr,"
    else:
        body += "c.store([i, j], x)\n" if tma else "tl.store(c + offsets, x, mask)\n"
    return f"""\
@triton.jit
def product(
    a, b, c, {_listed(() if split else product.operands)}M, N, K,
    {sizes}
):
{indent(body, "    ")}"""


def _finish(product: Product, launched_early: bool) -> str:
    """All parts are read by one load: of a load for each, only four are on their way at once."""
    loads, tail = _lines(product.loads), _lines(product.tail)
    body = "offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)\nmask = offsets < M * N\n"
    body += "row = offsets // N\n" * ("row" in loads + tail)
    body += "column = offsets % N\n" * ("column" in loads + tail)
    body += loads + "tl.extra.cuda.gdc_wait()\n" * launched_early
    body += "x = tl.sum(tl.load(parts + tl.arange(0, SPLIT)[:, None] * M * N + offsets, mask), 0)\n"
    body += f"{tail}tl.store(out + offsets, x, mask)\n"
    given = f"parts, out, {_listed(product.operands)}M, N, SPLIT: tl.constexpr, BLOCK: tl.constexpr"
    return f"@triton.jit\ndef finish({given}):\n{indent(body, '    ')}"


def _launch(product: Product, s: Schedule) -> str:
    tn, split, operands = product.layout == "tn", s.split > 1, _listed(product.operands)
    tma, persistent = s.form != "plain", s.form == "persistent"
    body = f"(M, K), N = a.shape, b.shape[{0 if tn else 1}]\nout = a.new_empty(M, N)\n"
    tiles = "triton.cdiv(M, BM), triton.cdiv(N, BN)"
    body += f"rows, columns = {tiles}\n" * (not split)
    if persistent:
        body += "card = torch.cuda.get_device_properties(a.device)\n"
        grid = "min(rows * columns, card.multi_processor_count), 1"
    elif split:
        body += "c = a.new_empty(SPLIT, M, N, dtype=torch.float32)\n"
        grid = f"{tiles}, SPLIT"
    else:
        body += "band = math.gcd(rows, GROUP)\n"
        grid = "band, columns, rows // band"
    if tma:
        body += "a = TensorDescriptor.from_tensor(a, [BM, BK])\n"
        body += f"b = TensorDescriptor.from_tensor(b, {'[BN, BK]' if tn else '[BK, BN]'})\n"
        stored = "[BM, BN // 2]" if persistent else "[BM, BN]"
        body += f"c = TensorDescriptor.from_tensor(out, {stored})\n" * (not split)
    body += f"""\
product[{grid}](
    a, b, {"c" if split or tma else "out"}, {operands * (not split)}M, N, K, BM, BN, BK, \
{"GROUP, " * persistent}num_warps=WARPS, num_stages=STAGES
)
"""
    if split:
        body += "BLOCK = 2048 // SPLIT\nfinish[(triton.cdiv(M * N, BLOCK),)]"
        body += f"(c, out, {operands}M, N, SPLIT, BLOCK{', launch_pdl=True' * tma})\n"
    arguments = ", ".join(("a", "b", *product.operands))
    return f"def matmul({arguments}):\n{indent(body, '    ')}    return out\n"


def _lines(text: str) -> str:
    return f"{text.rstrip()}\n" if text else ""


def _listed(names: tuple[str, ...]) -> str:
    return "".join(f"{name}, " for name in names)
