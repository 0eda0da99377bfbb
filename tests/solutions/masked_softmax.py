import triton
import triton.language as tl
from torch import nn


@triton.jit
def masked_softmax_kernel(x_ptr, keep_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    keep = tl.load(keep_ptr + offsets, mask=inside, other=0)
    kept = tl.where(keep, x, float("-inf"))
    weights = tl.exp(kept - tl.max(kept, axis=0))
    out = weights / tl.sum(weights, axis=0)
    tl.store(out_ptr + offsets, out, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, keep):
        columns = x.shape[-1]
        out = x.new_empty(x.shape)
        block = triton.next_power_of_2(columns)
        masked_softmax_kernel[(x.numel() // columns,)](
            x.contiguous(), keep.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
