import triton
import triton.language as tl
from torch import nn


@triton.jit
def column_sum_kernel(x_ptr, out_ptr, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    batch = tl.program_id(1)
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    partial = tl.full((ROWS, COLUMNS), 0.0, tl.float32)
    for start in range(0, rows, ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        inside = (row < rows) & (column < columns)
        x = tl.load(x_ptr + (batch * rows + row) * columns + column, mask=inside, other=0.0)
        partial = partial + x
    tl.store(out_ptr + batch * columns + column, tl.sum(partial, axis=0), mask=column < columns)


class ModelNew(nn.Module):
    def forward(self, x):
        rows, columns = x.shape
        out = x.new_empty(columns)
        grid = (triton.cdiv(columns, 32), 1)
        column_sum_kernel[grid](x.contiguous(), out, rows, columns, ROWS=128, COLUMNS=32)
        return out
