import triton
import triton.language as tl
from torch import nn


@triton.jit
def vecmat_kernel(
    vector_ptr, matrix_ptr, out_ptr, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    partial = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, rows, ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        inside = (row < rows) & (column < columns)
        matrix = tl.load(matrix_ptr + row * columns + column, mask=inside, other=0.0)
        partial += tl.load(vector_ptr + row, mask=row < rows, other=0.0) * matrix
    tl.store(out_ptr + column, tl.sum(partial, axis=0), mask=column < columns)


class ModelNew(nn.Module):
    def forward(self, vector, matrix):
        rows, columns = matrix.shape
        out = matrix.new_empty(columns)
        vecmat_kernel[(triton.cdiv(columns, 32),)](
            vector.contiguous(), matrix.contiguous(), out, rows, columns, ROWS=128, COLUMNS=32
        )
        return out
