"""A matrix product whose every element is summed in one order, whatever the shapes.

The sum over the inner dimension is never split: one accumulator takes it from start to end. The
tile only decides which program holds that accumulator, so it can follow the batch size.
"""

from functools import reduce
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


# Largest first. Each has 64 rows for every 4 warps, so all use Hopper's same instruction.
TILES = (
    Tile(128, 256, 64, 8, 3),
    Tile(128, 128, 64, 8, 4),
    Tile(64, 64, 128, 4, 3),
    Tile(64, 32, 128, 4, 4),
    Tile(64, 16, 128, 4, 5),
)
_ENOUGH_PROGRAMS = 96  # to keep most of the GPU's multiprocessors loading
_BAND = tl.constexpr(8)  # row tiles that run together, and so share weights in the cache


@triton.jit(do_not_specialize=["height"])
def _linear(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    output: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    depth: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    per_band = _BAND * tl.cdiv(width, COLUMNS)
    first, within = tl.program_id(0) // per_band * _BAND, tl.program_id(0) % per_band
    band = tl.minimum(tl.cdiv(height, ROWS) - first, _BAND)
    rows = ((first + within % band) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    columns = (within // band * COLUMNS + tl.arange(0, COLUMNS)).to(tl.int64)[None, :]
    inner = tl.arange(0, DEPTH)
    left = x + rows * depth + inner[None, :]
    right = weight + columns * depth + inner[:, None]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, depth, DEPTH):
        remaining = inner < depth - start
        a = tl.load(left, (rows < height) & remaining[None, :], 0.0)
        b = tl.load(right, (columns < width) & remaining[:, None], 0.0)
        total = tl.dot(a, b, total)
        left += DEPTH
        right += DEPTH
    if bias is not None:
        total += tl.load(bias + columns, columns < width).to(tl.float32)
    tl.store(output + rows * width + columns, total, (rows < height) & (columns < width))


def linear(
    x: Tensor,  # [rows, inputs]
    weight: Tensor,  # [outputs, inputs]
    bias: Tensor | None = None,
    tile: Tile | None = None,
) -> Tensor:  # [rows, outputs]
    (height, depth), width = x.shape, len(weight)
    tile = tile or _choose_tile(height, width)
    output = x.new_empty(height, width)
    _linear[(_programs(tile, height, width),)](
        x.contiguous(),
        weight.contiguous(),
        bias,
        output,
        height,
        width,
        depth,
        tile.rows,
        tile.columns,
        tile.depth,
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    return output


def add_in_rank_order(parts: Tensor, ranks: int) -> Tensor:
    """[rows, ranks · width] -> [rows, width]. An all-reduce's order changes with its size."""
    return reduce(torch.add, parts.chunk(ranks, dim=-1))


def _choose_tile(height: int, width: int) -> Tile:
    smallest = TILES[-1]
    fitting = (tile for tile in TILES if tile.rows == smallest.rows or height > smallest.rows)
    return next((t for t in fitting if _programs(t, height, width) >= _ENOUGH_PROGRAMS), smallest)


def _programs(tile: Tile, height: int, width: int) -> int:
    return -(-height // tile.rows) * -(-width // tile.columns)
