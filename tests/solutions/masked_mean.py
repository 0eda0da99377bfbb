import triton
import triton.language as tl
from torch import nn


@triton.jit
def masked_mean_kernel(x_ptr, keep_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    keep = tl.load(keep_ptr + offsets, mask=inside, other=0)
    count = tl.sum(keep.to(tl.int32), axis=0)
    out = tl.sum(tl.where(keep, x, 0.0), axis=0) / tl.maximum(count, 1)
    tl.store(out_ptr + row, out)


class ModelNew(nn.Module):
    def forward(self, x, keep):
        columns = x.shape[-1]
        out = x.new_empty(x.shape[:-1])
        block = triton.next_power_of_2(columns)
        masked_mean_kernel[(x.numel() // columns,)](
            x.contiguous(), keep.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
