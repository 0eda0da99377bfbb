"""Writes a recipe as one fused Triton kernel, in lines that follow the problem's own."""

import textwrap
from dataclasses import dataclass

from rl.tasks.generated.operators import SAME_SHAPE
from rl.tasks.generated.pytorch_source import LINEAR_CONSTRUCTOR
from rl.tasks.generated.recipe import Recipe

_FILE = """\
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def kernel({pointers}, out_ptr, {sizes}, BLOCK: tl.constexpr):
{body}


class ModelNew(torch.nn.Module):
{constructor}    def forward(self, {inputs}):
{launch}
        return out
"""


@dataclass(frozen=True)
class KernelLayout:
    sizes: str
    start: str
    """The kernel's lines before its first step."""
    per_column: str
    """Where a tensor of one value for each column is read."""
    launch: str


_LOAD_X = "x = tl.load(x_ptr + offsets, mask=mask).to(tl.float32)"

_FLAT = KernelLayout(
    sizes="size",
    start=f"""\
offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
mask = offsets < size
{_LOAD_X}""",
    per_column="",
    launch="""\
size = x.numel()
{remark}out = x.new_empty({shape})
grid = (triton.cdiv(size, 1024),)
kernel[grid]({tensors}, out, size, BLOCK=1024)""",
)

_BY_ROW = KernelLayout(
    sizes="columns",
    start=f"""\
row = tl.program_id(0)
column = tl.arange(0, BLOCK)
offsets = row * columns + column
mask = column < columns
{_LOAD_X}""",
    per_column="column, mask=mask",
    launch="""\
columns = x.shape[-1]
{remark}out = x.new_empty({shape})
grid = (x.numel() // columns,)
kernel[grid]({tensors}, out, columns, BLOCK=triton.next_power_of_2(columns))""",
)

# The loads are inside `tl.dot`: after a line that only loads x, a small model leaves the loop.
_BY_TILE = KernelLayout(
    sizes="weight_ptr, bias_ptr, rows, depth, columns",
    start="""\
row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
offsets = row * columns + column
mask = (row < rows) & (column < columns)
total = tl.zeros((BLOCK, BLOCK), tl.float32)
for start in range(0, depth, 32):
    k = start + tl.arange(0, 32)
    a_mask = (row < rows) & (k[None, :] < depth)
    b_mask = (k[:, None] < depth) & (column < columns)
    a_ptr = x_ptr + row * depth + k[None, :]
    b_ptr = weight_ptr + column * depth + k[:, None]
    total += tl.dot(tl.load(a_ptr, a_mask, 0.0), tl.load(b_ptr, b_mask, 0.0))""",
    per_column="column, mask=column < columns",
    launch="""\
weight, bias = self.linear.weight, self.linear.bias
rows, (columns, depth) = x.shape[0], weight.shape
{remark}out = x.new_empty(rows, columns)
grid = (triton.cdiv(rows, 64), triton.cdiv(columns, 64))
kernel[grid]({tensors}, out, weight, bias, rows, depth, columns, BLOCK=64)""",
)


def triton_source(recipe: Recipe, stepwise: bool = False) -> str:
    """With `stepwise`, comments quote each line of the problem above the code for it."""

    def remark(text: str) -> str:
        return f"# {text}\n" if stepwise else ""

    layout = layout_of(recipe)
    places = {"full": "offsets, mask=mask", "column": layout.per_column, "row": "row"}
    body = f"{layout.start}\n"
    for step in recipe.steps:
        body += remark(f"x = {step.spell(step.operator.pytorch)}")
        if step.operator.operand:
            name, place = step.operand, places[step.operator.operand]
            body += f"{name} = tl.load({name}_ptr + {place}).to(tl.float32)\n"
        body += f"{step.spell(step.operator.triton)}\n"
    result = "one value for each row" if recipe.reduces else "all elements"
    stored = "row, x" if recipe.reduces else "offsets, x, mask=mask"
    body += remark(f"return x: {result}") + f"tl.store(out_ptr + {stored})"
    launch = layout.launch.format(
        remark=remark(result),
        shape="x.shape[:-1]" if recipe.reduces else "x.shape",
        tensors=", ".join(f"{name}.contiguous()" for name in recipe.inputs),
    )
    return _FILE.format(
        pointers=", ".join(f"{name}_ptr" for name in recipe.inputs),
        sizes=layout.sizes,
        body=textwrap.indent(body, " " * 4),
        constructor=LINEAR_CONSTRUCTOR.format(dtype=recipe.dtype) if recipe.is_matmul else "",
        inputs=", ".join(recipe.inputs),
        launch=textwrap.indent(launch, " " * 8),
    )


def layout_of(recipe: Recipe) -> KernelLayout:
    if recipe.is_matmul:
        return _BY_TILE
    return _FLAT if all(step.operator in SAME_SHAPE for step in recipe.steps) else _BY_ROW
