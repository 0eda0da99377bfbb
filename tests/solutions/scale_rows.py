import triton
import triton.language as tl
from torch import nn


@triton.jit
def scale_rows_kernel(x_ptr, factor_ptr, out_ptr, size, columns, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside)
    factor = tl.load(factor_ptr + offsets // columns, mask=inside)
    tl.store(out_ptr + offsets, x * factor, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, factor):
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(x.numel(), 1024),)
        scale_rows_kernel[grid](
            x.contiguous(), factor.contiguous(), out, x.numel(), x.shape[-1], BLOCK=1024
        )
        return out
