import triton
import triton.language as tl
from torch import nn


@triton.jit
def batch_norm_kernel(
    x_ptr, weight_ptr, bias_ptr, out_ptr, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    lanes = tl.arange(0, ROWS)[:, None]
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, rows, ROWS):
        inside = (start + lanes < rows) & (column < columns)
        offsets = (start + lanes) * columns + column
        x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
        sums += x
    mean = tl.sum(sums, axis=0) / rows
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, rows, ROWS):
        inside = (start + lanes < rows) & (column < columns)
        offsets = (start + lanes) * columns + column
        x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
        squares += tl.where(inside, (x - mean) * (x - mean), 0.0)
    weight = tl.load(weight_ptr + column, mask=column < columns)
    bias = tl.load(bias_ptr + column, mask=column < columns)
    scale = weight * tl.rsqrt(tl.sum(squares, axis=0) / rows + 1e-5)
    for start in range(0, rows, ROWS):
        inside = (start + lanes < rows) & (column < columns)
        offsets = (start + lanes) * columns + column
        x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
        tl.store(out_ptr + offsets, (x - mean) * scale + bias, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, weight, bias):
        rows, columns = x.shape
        out = x.new_empty(x.shape)
        batch_norm_kernel[(triton.cdiv(columns, 32),)](
            x.contiguous(),
            weight.contiguous(),
            bias.contiguous(),
            out,
            rows,
            columns,
            ROWS=128,
            COLUMNS=32,
        )
        return out
