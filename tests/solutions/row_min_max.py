import triton
import triton.language as tl
from torch import nn


@triton.jit
def row_min_max_kernel(x_ptr, low_ptr, high_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=float("-inf"))
    low = tl.min(tl.where(inside, x, float("inf")), axis=0)
    high = tl.max(x, axis=0)
    tl.store(low_ptr + row, low)
    tl.store(high_ptr + row, high)


class ModelNew(nn.Module):
    def forward(self, x):
        columns = x.shape[-1]
        low = x.new_empty(x.shape[:-1])
        high = x.new_empty(x.shape[:-1])
        block = triton.next_power_of_2(columns)
        row_min_max_kernel[(x.numel() // columns,)](
            x.contiguous(), low, high, columns, BLOCK=block, num_warps=8
        )
        return low, high
