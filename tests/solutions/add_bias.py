import triton
import triton.language as tl
from torch import nn


@triton.jit
def add_bias_kernel(x_ptr, bias_ptr, out_ptr, size, columns, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside)
    bias = tl.load(bias_ptr + offsets % columns, mask=inside)
    tl.store(out_ptr + offsets, x + bias, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, bias):
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(x.numel(), 1024),)
        add_bias_kernel[grid](
            x.contiguous(), bias.contiguous(), out, x.numel(), x.shape[-1], BLOCK=1024
        )
        return out
