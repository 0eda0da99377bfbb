import triton
import triton.language as tl
from torch import nn


@triton.jit
def softmax_columns_kernel(
    x_ptr, out_ptr, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    lanes = tl.arange(0, ROWS)[:, None]
    peak = tl.full((COLUMNS,), float("-inf"), tl.float32)
    total = tl.zeros((COLUMNS,), tl.float32)
    for start in range(0, rows, ROWS):
        inside = (start + lanes < rows) & (column < columns)
        offsets = (start + lanes) * columns + column
        x = tl.load(x_ptr + offsets, mask=inside, other=float("-inf"))
        new_peak = tl.maximum(peak, tl.max(x, axis=0))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(x - new_peak), axis=0)
        peak = new_peak
    for start in range(0, rows, ROWS):
        inside = (start + lanes < rows) & (column < columns)
        offsets = (start + lanes) * columns + column
        x = tl.load(x_ptr + offsets, mask=inside, other=float("-inf"))
        tl.store(out_ptr + offsets, tl.exp(x - peak) / total, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x):
        rows, columns = x.shape
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(columns, 32),)
        softmax_columns_kernel[grid](x.contiguous(), out, rows, columns, ROWS=128, COLUMNS=32)
        return out
