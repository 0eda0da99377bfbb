import triton
import triton.language as tl
from torch import nn


@triton.jit
def dropout_with_mask_kernel(x_ptr, keep_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside)
    keep = tl.load(keep_ptr + offsets, mask=inside)
    tl.store(out_ptr + offsets, tl.where(keep, x / 0.8, 0.0), mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, keep):
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(x.numel(), 1024),)
        dropout_with_mask_kernel[grid](
            x.contiguous(), keep.contiguous(), out, x.numel(), BLOCK=1024
        )
        return out
