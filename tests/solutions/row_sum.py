import triton
import triton.language as tl
from torch import nn


@triton.jit
def row_sum_kernel(x_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    out = tl.sum(x, axis=0)
    tl.store(out_ptr + row, out)


class ModelNew(nn.Module):
    def forward(self, x):
        columns = x.shape[-1]
        out = x.new_empty(x.shape[:-1])
        block = triton.next_power_of_2(columns)
        row_sum_kernel[(x.numel() // columns,)](
            x.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
