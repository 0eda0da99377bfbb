"""A checksum that depends on where each value lies, and adds up over any cut of a weight.

    checksum = sum over (i, j) of row_key[i] * column_key[j] * bits[i, j]   (mod 2^64)

i and j count in the whole weight, so two layouts agree without gathering it. The keys are odd,
so one changed value always changes the sum, and pseudo-random, so moved values do too.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from rl.sync.manifest import Block

Checksummer = Callable[[], np.ndarray]

_CHUNK = 1 << 20  # elements cast at a time on the CPU


def checksummer(
    matrices: Sequence[Tensor], blocks: Sequence[Block], dtype: torch.dtype
) -> Checksummer:
    """A function that gives each matrix's checksum, int64, as it is then, cast to `dtype`."""
    row_keys, column_keys = position_keys(blocks)
    if matrices and matrices[0].is_cuda:
        from rl.sync.kernels import TableChecksum

        return TableChecksum(matrices, blocks, dtype, row_keys, column_keys)

    def checksum(matrix: Tensor, block: Block) -> np.ndarray:
        columns = column_keys[block.column : block.column + block.columns]
        integer = {2: torch.int16, 4: torch.int32}[dtype.itemsize]
        chunks = matrix.split(max(_CHUNK // max(block.columns, 1), 1))
        rows = [np.einsum("ij,j->i", c.to(dtype).view(integer).numpy(), columns) for c in chunks]
        return np.concatenate(rows) @ row_keys[block.row : block.row + block.rows]

    return lambda: np.array(list(map(checksum, matrices, blocks)), dtype=np.int64)


def position_keys(blocks: Sequence[Block]) -> tuple[np.ndarray, np.ndarray]:
    """Row and column keys, int64, for every position that `blocks` reach."""
    rows = max((block.row + block.rows for block in blocks), default=0)
    columns = max((block.column + block.columns for block in blocks), default=0)
    # NumPy promises that a bit generator's raw stream is the same in every release.
    row_keys, column_keys = (
        np.random.PCG64(seed).random_raw(count).view(np.int64) | 1
        for seed, count in enumerate((rows, columns))
    )
    return row_keys, column_keys
