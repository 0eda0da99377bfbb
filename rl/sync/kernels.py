"""Triton kernels that copy or checksum a whole model in one launch.

A model is hundreds of tensors, and a launch for each costs more than moving their bytes. Here
each program takes one tile, and reads from a table which matrix that tile belongs to.
"""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from rl.sync.calls import SyncError
from rl.sync.manifest import Block

_TILE_ROWS = tl.constexpr(32)
_TILE_COLUMNS = tl.constexpr(256)
_WIDE = 8  # elements in a 16-byte access to the narrowest dtype


@triton.jit
def _tile(owners: tl.tensor, shapes: tl.tensor, VECTOR: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's matrix, its rows and columns in it, and the matrix's height and width."""
    matrix = tl.load(owners + tl.program_id(0))
    tile = tl.program_id(0) - tl.load(shapes + 3 * matrix)
    height = tl.load(shapes + 3 * matrix + 1)
    width = tl.load(shapes + 3 * matrix + 2) * VECTOR
    across = tl.cdiv(width, _TILE_COLUMNS)
    rows = tile // across * _TILE_ROWS + tl.arange(0, _TILE_ROWS)
    columns = tile % across * _TILE_COLUMNS + tl.arange(0, _TILE_COLUMNS)
    return matrix, rows, columns, height, width


@triton.jit
def _offsets(
    place: tl.tensor, rows: tl.tensor, columns: tl.tensor, VECTOR: tl.constexpr
) -> tl.tensor:
    # The tables count in vectors, so that the compiler can see the alignment.
    return (tl.load(place) + rows[:, None] * tl.load(place + 1)) * VECTOR + columns[None, :]


@triton.jit
def _copy(
    owners: tl.tensor,
    shapes: tl.tensor,
    source: tl.tensor,
    source_places: tl.tensor,
    target: tl.tensor,
    target_places: tl.tensor,
    VECTOR: tl.constexpr,
) -> None:
    matrix, rows, columns, height, width = _tile(owners, shapes, VECTOR)
    inside = (rows < height)[:, None] & (columns < width)[None, :]
    values = tl.load(source + _offsets(source_places + 2 * matrix, rows, columns, VECTOR), inside)
    tl.store(target + _offsets(target_places + 2 * matrix, rows, columns, VECTOR), values, inside)


@triton.jit
def _checksum(
    owners: tl.tensor,
    shapes: tl.tensor,
    source: tl.tensor,
    places: tl.tensor,
    corners: tl.tensor,
    row_keys: tl.tensor,
    column_keys: tl.tensor,
    sums: tl.tensor,
    FLOAT: tl.constexpr,
    INTEGER: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    matrix, rows, columns, height, width = _tile(owners, shapes, VECTOR)
    inside = (rows < height)[:, None] & (columns < width)[None, :]
    values = tl.load(source + _offsets(places + 2 * matrix, rows, columns, VECTOR), inside, 0.0)
    bits = values.to(FLOAT).to(INTEGER, bitcast=True).to(tl.int64)
    row_key = tl.load(row_keys + tl.load(corners + 2 * matrix) + rows, rows < height, 0)
    first_column = tl.load(corners + 2 * matrix + 1)
    column_key = tl.load(column_keys + first_column + columns, columns < width, 0)
    by_column = tl.sum(bits * row_key[:, None], axis=0)
    tl.atomic_add(sums + matrix, tl.sum(by_column * column_key), sem="relaxed")


class _Tiling:
    """The tables for one or more lists of matrices, all of the same shapes."""

    def __init__(self, *sides: Sequence[Tensor]) -> None:
        self.device = sides[-1][0].device
        self._sides = sides  # the tables hold bare addresses, so keep their memory alive
        anchors = [torch.empty(1, dtype=side[0].dtype, device=self.device) for side in sides]
        places = [_places(side, anchor) for side, anchor in zip(sides, anchors, strict=True)]
        heights, widths = np.array([matrix.shape for matrix in sides[0]]).T
        aligned = not any((table % _WIDE).any() for table in (widths, *places))
        self.vector = _WIDE if aligned else 1
        tiles = -(-heights // _TILE_ROWS.value) * -(-widths // _TILE_COLUMNS.value)
        self.grid = (int(tiles.sum()),)
        owners = np.repeat(np.arange(len(tiles)), tiles)
        shapes = np.stack([tiles.cumsum() - tiles, heights, widths // self.vector], axis=1)
        self.tables = [self.upload(table.astype(np.int32)) for table in (owners, shapes)]
        for anchor, table in zip(anchors, places, strict=True):
            self.tables += [anchor, self.upload(table // self.vector)]

    def upload(self, table: np.ndarray) -> Tensor:
        return torch.from_numpy(table).to(self.device)


def _places(matrices: Sequence[Tensor], anchor: Tensor) -> np.ndarray:
    """[matrices, 2]: each one's distance from `anchor` and its row stride, in elements."""
    if len(dtypes := {str(matrix.dtype) for matrix in matrices}) > 1:
        raise SyncError(f"a rank's weights must have one dtype, not {sorted(dtypes)}")
    start = anchor.data_ptr()
    return np.array([((m.data_ptr() - start) // m.itemsize, m.stride(0)) for m in matrices])


class TableCopy:
    """Copies each source into its target. The copy is queued, not waited for."""

    def __init__(self, sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        self._tiling = _Tiling(sources, targets)

    def __call__(self) -> None:
        tiling = self._tiling
        with torch.cuda.device_of(tiling.tables[0]):
            _copy[tiling.grid](*tiling.tables, VECTOR=tiling.vector)


class TableChecksum:
    """The sums that `rl.sync.checksum` defines."""

    def __init__(
        self,
        matrices: Sequence[Tensor],
        blocks: Sequence[Block],
        dtype: torch.dtype,
        row_keys: np.ndarray,
        column_keys: np.ndarray,
    ) -> None:
        self._tiling = _Tiling(matrices)
        corners = np.array([(block.row, block.column) for block in blocks])
        self._keys = [self._tiling.upload(table) for table in (corners, row_keys, column_keys)]
        self._count = len(blocks)
        self._types = {
            torch.bfloat16: (tl.bfloat16, tl.int16),
            torch.float16: (tl.float16, tl.int16),
            torch.float32: (tl.float32, tl.int32),
        }[dtype]

    def __call__(self) -> np.ndarray:
        tiling = self._tiling
        sums = torch.zeros(self._count, dtype=torch.int64, device=tiling.device)
        with torch.cuda.device_of(sums):
            _checksum[tiling.grid](*tiling.tables, *self._keys, sums, *self._types, tiling.vector)
        return sums.cpu().numpy()
