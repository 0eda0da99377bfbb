import triton
import triton.language as tl
from torch import nn


@triton.jit
def maximum_kernel(x_ptr, y_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside)
    y = tl.load(y_ptr + offsets, mask=inside)
    tl.store(out_ptr + offsets, tl.maximum(x, y), mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, y):
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(x.numel(), 1024),)
        maximum_kernel[grid](x.contiguous(), y.contiguous(), out, x.numel(), BLOCK=1024)
        return out
