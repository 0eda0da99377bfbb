"""The solved problems that a prompt can show: one for each layout of kernel."""

from dataclasses import replace
from typing import NamedTuple

from rl.problem import Problem
from rl.tasks.generated import operators as ops
from rl.tasks.generated.pytorch_source import pytorch_source
from rl.tasks.generated.recipe import Recipe, Step
from rl.tasks.generated.suite import recipe_of


class Example(NamedTuple):
    problem: str
    solution: str


_SIZES = {"rows": 1024, "columns": 512}
# Both kinds of operand, as a small model cannot work out how a layout loads one that it lacks.
_OPERANDS = (
    Step(replace(ops.ADD, operand="column"), 0.0, "w1"),
    Step(ops.PRODUCTS[0], 0.0, "z1"),
)
RECIPES = {
    "elementwise": Recipe((Step(ops.ADD, 0.0, "z1"), Step(ops.RELU, 0.0)), _SIZES, "float32"),
    "by row": Recipe(_OPERANDS, _SIZES, "float32"),
    "by tile": Recipe(
        (Step(ops.LINEAR, 0.0), *_OPERANDS),
        {"rows": 1024, "depth": 96, "columns": 512},
        "float32",
    ),
}
# Written out, as they are part of the prompt: a run resumes only while its prompts are the same.
_OPENING = """\
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
"""
_SOLUTIONS = {
    "elementwise": """\
def kernel(x_ptr, z1_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < size
    x = tl.load(x_ptr + offsets, mask=mask).to(tl.float32)
    z1 = tl.load(z1_ptr + offsets, mask=mask).to(tl.float32)
    x = x + z1
    x = tl.maximum(x, 0.0)
    tl.store(out_ptr + offsets, x, mask=mask)


class ModelNew(torch.nn.Module):
    def forward(self, x, z1):
        size = x.numel()
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(size, 1024),)
        kernel[grid](x.contiguous(), z1.contiguous(), out, size, BLOCK=1024)
        return out""",
    "by row": """\
def kernel(x_ptr, w1_ptr, z1_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    column = tl.arange(0, BLOCK)
    offsets = row * columns + column
    mask = column < columns
    x = tl.load(x_ptr + offsets, mask=mask).to(tl.float32)
    w1 = tl.load(w1_ptr + column, mask=mask).to(tl.float32)
    x = x + w1
    z1 = tl.load(z1_ptr + offsets, mask=mask).to(tl.float32)
    x = x * z1
    tl.store(out_ptr + offsets, x, mask=mask)


class ModelNew(torch.nn.Module):
    def forward(self, x, w1, z1):
        columns = x.shape[-1]
        out = x.new_empty(x.shape)
        grid = (x.numel() // columns,)
        kernel[grid](x.contiguous(), w1.contiguous(), z1.contiguous(), out, columns, \
BLOCK=triton.next_power_of_2(columns))
        return out""",
    "by tile": """\
def kernel(x_ptr, w1_ptr, z1_ptr, out_ptr, weight_ptr, bias_ptr, rows, depth, columns, \
BLOCK: tl.constexpr):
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
        total += tl.dot(tl.load(a_ptr, a_mask, 0.0), tl.load(b_ptr, b_mask, 0.0))
    x = total + tl.load(bias_ptr + column, mask=column < columns).to(tl.float32)
    w1 = tl.load(w1_ptr + column, mask=column < columns).to(tl.float32)
    x = x + w1
    z1 = tl.load(z1_ptr + offsets, mask=mask).to(tl.float32)
    x = x * z1
    tl.store(out_ptr + offsets, x, mask=mask)


class ModelNew(torch.nn.Module):
    def __init__(self, depth, columns):
        super().__init__()
        self.linear = torch.nn.Linear(depth, columns, dtype=torch.float32)

    def forward(self, x, w1, z1):
        weight, bias = self.linear.weight, self.linear.bias
        rows, (columns, depth) = x.shape[0], weight.shape
        out = x.new_empty(rows, columns)
        grid = (triton.cdiv(rows, 64), triton.cdiv(columns, 64))
        kernel[grid](x.contiguous(), w1.contiguous(), z1.contiguous(), out, weight, bias, rows, \
depth, columns, BLOCK=64)
        return out""",
}
EXAMPLES = {
    name: Example(pytorch_source(recipe).strip(), _OPENING + _SOLUTIONS[name])
    for name, recipe in RECIPES.items()
}


def example_for(problem: Problem) -> Example:
    """Of the layout that suits a generated problem. Any other gets the elementwise one."""
    recipe = recipe_of(problem)
    if not recipe or all(step.operator in ops.SAME_SHAPE for step in recipe.steps):
        return EXAMPLES["elementwise"]
    return EXAMPLES["by tile" if recipe.is_matmul else "by row"]
