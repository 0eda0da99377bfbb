"""A matrix product with an elementwise tail, written from a schedule.

Each choice stands once in the text, so a model can change a tile or a pipeline by one number.
They open the file, the weightiest first, so a model makes them before it writes what they decide.
"""

from dataclasses import dataclass, replace
from textwrap import indent
from typing import Literal

from rl.forms.cards import Card
from rl.forms.launching import LAUNCH, TILES, blocks, key_line
from rl.forms.schedule import Form, Schedule, Shape, addressable, splits

IMPORTS = "import torch\nimport triton\nimport triton.language as tl\n"
TMA_IMPORT = "from triton.tools.tensor_descriptor import TensorDescriptor\n"
TMA_ALIGNMENT = 16
# For barriers, and for a row of the tail's operands.
_SMALL_BUFFERS = 3072
# Of a grid's second axis, which counts the rows of tiles.
_GRID_LIMIT = 65_535
# By form, and by a tile's sides and warps: the bytes along K of a step, and the stages. Of some 110
# that were timed on an H200, these lose about 1%. The plain form's largest are for other cards.
_TILES: dict[Form, dict[tuple[int, int, int], list[tuple[int, int]]]] = {
    "plain": {
        (16, 16, 2): [(128, 3), (512, 4)],
        (64, 16, 4): [(128, 3), (256, 3), (256, 6)],
        (64, 32, 4): [(128, 3), (256, 3), (256, 6)],
        (64, 64, 4): [(128, 3), (256, 4)],
        (64, 128, 4): [(128, 3)],
        (128, 128, 4): [(128, 3)],
        (128, 256, 8): [(128, 3)],
    },
    "tma": {
        (64, 16, 4): [(256, 3), (512, 4)],
        (64, 32, 4): [(128, 3), (256, 3), (256, 6), (512, 4)],
        (64, 64, 4): [(128, 3), (256, 4), (256, 6)],
        (64, 128, 4): [(128, 3), (128, 6), (256, 4)],
        (128, 64, 4): [(128, 3), (256, 4)],
        (128, 128, 4): [(128, 3), (128, 6)],
        (128, 256, 8): [(128, 4)],
    },
    "persistent": {
        (64, 128, 4): [(128, 3)],
        (128, 128, 4): [(128, 3), (128, 5)],
        (128, 256, 8): [(128, 3), (128, 4)],
    },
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
    functions: str = ""
    """The source of those that the tail calls."""


def product_source(product: Product, schedule: Schedule, kept: bool = False) -> str:
    """Choices, imports, kernels and `matmul(a, b, *operands)`, which takes contiguous tensors.

    With `kept`, a call takes far less Python, and each operand must be a tensor or None.
    """
    definitions, body = _parts(product, schedule, kept, any_split=False)
    arguments = ", ".join(("a", "b", *product.operands))
    return f"{definitions}\n\ndef matmul({arguments}):\n{_indented(body)}"


def product_model(product: Product, schedule: Schedule) -> str:
    """A whole file with `ModelNew`, whose operands are None unless they are given. It stays right
    whatever `SPLIT` becomes. Its imports never change, and "tma" has one text for all splits."""
    definitions, body = _parts(product, schedule, kept=True, any_split=True)
    operands = "".join(f", {name}=None" for name in product.operands)
    forward = f"def forward(self, a, b{operands}):\n{_indented(body)}"
    return f"{definitions}\n\nclass ModelNew(torch.nn.Module):\n{_indented(forward)}"


def product_schedules(product: Product, shape: Shape, card: Card) -> list[Schedule]:
    """The listed ones that compute this product on this card, fast or slow at its shape."""
    if not addressable(shape):
        return []
    aligned = not any(size * product.itemsize % TMA_ALIGNMENT for size in (shape.n, shape.k))
    found = []
    for form, tiles in _TILES.items():
        if form != "plain" and not (card.tma and aligned):
            continue
        for (m, n, warps), pipelines in tiles.items():
            if form != "persistent" and shape.m > m * _GRID_LIMIT:
                continue
            for depth, stages in pipelines:
                s = Schedule(m, n, depth // product.itemsize, warps, stages, form=form)
                if shared_bytes(product, s) <= card.shared_memory:
                    parts = splits(shape, s, card) if form != "persistent" else []
                    found += [replace(s, split=each) for each in (1, *parts)]
    return found


def shared_bytes(product: Product, schedule: Schedule) -> int:
    """At least what Triton asks for, unless the tail reads whole tiles of other tensors."""
    s, size = schedule, product.itemsize
    operands, result = s.stages * (s.m + s.n) * s.k * size, s.m * s.n * size
    if size == 4 and product.layout == "nn":
        operands += s.n * s.k * size  # The tensor cores take TF32 only along K, so b is turned.
    if s.form == "persistent":  # It stores half a tile while the operands of its next arrive.
        return _SMALL_BUFFERS + operands + result // 2
    return _SMALL_BUFFERS + max(operands, result)


def _parts(product: Product, s: Schedule, kept: bool, any_split: bool) -> tuple[str, str]:
    """The file's opening and definitions, and the body of the function that multiplies."""
    tma, whole = s.form != "plain", s.split == 1 or any_split
    parted = s.split > 1 or (any_split and s.form == "tma")
    choices = f"BM, BN, SPLIT = {s.m}, {s.n}, {s.split}\n# Form: {s.form}\n"
    choices += f"BK, STAGES, WARPS = {s.k}, {s.stages}, {s.warps}\n"
    parts = [
        f"{choices}\n{IMPORTS}{TMA_IMPORT * (tma or any_split)}",
        _lines(product.functions),
        _kernel(product, s.form, parted, whole),
        _finish(product, launched_early=tma) * parted,
        TILES * (kept and tma),
        LAUNCH * kept,
    ]
    return "\n\n".join(filter(None, parts)), _call(product, s.form, parted, whole, kept)


def _kernel(product: Product, form: Form, parted: bool, whole: bool) -> str:
    """It may leave a part of the sum, or the `whole` with its tail, or either as its grid says."""
    tn, loads, tail = product.layout == "tn", _lines(product.loads), _lines(product.tail)
    step = f"x = tl.dot(a.load([i, k]), {'b.load([j, k]).T' if tn else 'b.load([k, j])'}, x)\n"
    if form == "plain":
        step = f"""\
across, down = k + tl.arange(0, BK)[None, :], k + tl.arange(0, BK)[:, None]
left = tl.load(a + row * K + across, (row < M) & (across < K), 0.0)
right = tl.load(b + {"column * K + down" if tn else "down * N + column"}, \
(down < K) & (column < N), 0.0)
x = tl.dot(left, right, x)
"""
    places = "row, column = i + tl.arange(0, BM)[:, None], j + tl.arange(0, BN)[None, :]\n"
    steps = "tl.program_id(2) * BK, K, tl.num_programs(2) * BK" if parted else "0, K, BK"
    summing = f"x = tl.zeros((BM, BN), tl.float32)\nfor k in range({steps}):\n{_indented(step)}"
    offsets = "offsets, mask = row * N + column, (row < M) & (column < N)\n"
    if form == "persistent":  # Its tiles have no registers to spare for `loads` while they sum.
        tile = f"""\
i, j = tl.swizzle2d(tile // columns, tile % columns, rows, columns, 8)
i, j = i * BM, j * BN
{places * bool(tail)}{summing}{offsets * ("offsets" in tail or "mask" in tail)}{loads}{tail}\
left, right = x.to(c.dtype).reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
c.store([i, j], left)
c.store([i, j + BN // 2], right)
"""
        body = f"""\
rows, columns = tl.cdiv(M, BM), tl.cdiv(N, BN)
for tile in tl.range(tl.program_id(0), rows * columns, tl.num_programs(0), flatten=True):
{_indented(tile)}"""
    else:
        if parted and whole and tail:
            tail = f"if tl.num_programs(2) == 1:\n{_indented(tail)}"
        body = f"""\
i, j = tl.program_id(1) * BM, tl.program_id(0) * BN
{places}{loads * whole}{summing}{offsets}{tail * whole}\
tl.store(c + {"tl.program_id(2) * M * N + " * parted}offsets, x, mask)
"""
        body = "tl.extra.cuda.gdc_launch_dependents()\n" * (parted and form == "tma") + body
    return f"""\
@triton.jit
def product(a, b, c, {_listed(product.operands)}M, N, K, \
BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
{_indented(body)}"""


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
    return f"@triton.jit\ndef finish({given}):\n{_indented(body)}"


def _call(product: Product, form: Form, parted: bool, whole: bool, kept: bool) -> str:
    def tiles(tensor: str, block: str) -> str:
        if kept:
            return f"Tiles({tensor}, {block})"
        return f"TensorDescriptor.from_tensor({tensor}, [{block}])"

    def launch(kernel: str, grid: str, arguments: str) -> str:
        if kept:
            return f"launch({kernel}, key, ({grid}), {arguments})\n"
        return f"{kernel}[{grid}]({arguments})\n"

    tn, operands = product.layout == "tn", _listed(product.operands)
    body = f"(M, K), N = a.shape, b.shape[{0 if tn else 1}]\n"
    body += key_line("M, N, K", ("a", "b", *product.operands), optional=bool(operands)) * kept
    body += "out = a.new_empty(M, N)\n"
    if form != "plain":
        body += f"a, b = {tiles('a', 'BM, BK')}, {tiles('b', 'BN, BK' if tn else 'BK, BN')}\n"
    columns, rows = blocks("N", "BN"), blocks("M", "BM")
    grid = f"{columns}, {rows}, {'SPLIT' if parted else 1}"
    if form == "persistent":  # With few stages, two programs fit on a multiprocessor.
        body += f"""\
c = {tiles("out", "BM, BN // 2")}
card = torch.cuda.get_device_properties(out.device)
room = card.multi_processor_count * (2 if STAGES < 4 else 1)
"""
        grid = f"min({columns} * {rows}, room), 1, 1"
    if parted:
        body += "c = out.new_empty(SPLIT, M, N, dtype=torch.float32)"
        body += " if SPLIT > 1 else out" * whole + "\n"
    given = f"a, b, {'c' if parted or form == 'persistent' else 'out'}, {operands}M, N, K"
    body += launch("product", grid, f"{given}, BM, BN, BK, num_warps=WARPS, num_stages=STAGES")
    if parted:
        given = f"c, out, {operands}M, N, SPLIT, BLOCK{', launch_pdl=True' * (form == 'tma')}"
        finish = "BLOCK = 2048 // SPLIT\n"
        finish += launch("finish", f"{blocks('M * N', 'BLOCK')}, 1, 1", given)
        body += f"if SPLIT > 1:\n{_indented(finish)}" if whole else finish
    return f"{body}return out\n"


def _indented(text: str) -> str:
    return indent(text, "    ")


def _lines(text: str) -> str:
    return f"{text.rstrip()}\n" if text else ""


def _listed(names: tuple[str, ...]) -> str:
    return "".join(f"{name}, " for name in names)
