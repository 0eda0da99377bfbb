import numpy as np
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from rl.sync.checksum import checksummer, position_keys
from rl.sync.manifest import Block

dtypes = st.sampled_from([torch.bfloat16, torch.float16, torch.float32])
WEIGHT = torch.randn(9, 7, generator=torch.Generator().manual_seed(0))
WHOLE = Block("w", 0, 0, 9, 7)


def checksum(matrix, dtype):
    return checksummer([matrix], [WHOLE], dtype)()[0]


def test_it_is_the_sum_that_its_formula_gives():
    rows, columns = (keys.tolist() for keys in position_keys([WHOLE]))
    bits = WEIGHT.bfloat16().view(torch.int16).tolist()
    exact = sum(rows[i] * columns[j] * bits[i][j] for i in range(9) for j in range(7))
    assert (int(checksum(WEIGHT, torch.bfloat16)) - exact) % 2**64 == 0


@given(st.integers(0, 9), st.integers(0, 7), dtypes)
def test_the_checksums_of_the_pieces_add_up_to_that_of_the_whole(row, column, dtype):
    spans = [(0, row), (row, 9 - row)], [(0, column), (column, 7 - column)]
    blocks = [Block("w", r, c, rows, columns) for r, rows in spans[0] for c, columns in spans[1]]
    pieces = [WEIGHT.narrow(0, b.row, b.rows).narrow(1, b.column, b.columns) for b in blocks]
    assert np.sum(checksummer(pieces, blocks, dtype)()) == checksum(WEIGHT.to(dtype), dtype)


@given(st.permutations(range(9)), st.permutations(range(7)), dtypes)
def test_moving_rows_or_columns_changes_it(rows, columns, dtype):
    assume(rows != sorted(rows) and columns != sorted(columns))
    moved = [WEIGHT, WEIGHT[rows], WEIGHT[:, columns], WEIGHT[rows][:, columns]]
    assert len({checksum(matrix, dtype) for matrix in moved}) == 4


@given(st.integers(0, 62), st.integers(0, 31))
def test_one_flipped_bit_changes_it(element, bit):
    flipped = WEIGHT.clone()
    flipped.numpy().view(np.uint32).flat[element] ^= np.uint32(1 << bit)
    assert checksum(flipped, torch.float32) != checksum(WEIGHT, torch.float32)
