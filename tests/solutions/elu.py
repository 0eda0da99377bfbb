import triton
import triton.language as tl
from torch import nn


@triton.jit
def expm1(x):
    near = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720)))))
    return tl.where(tl.abs(x) < 0.25, near, tl.exp(x) - 1)


@triton.jit
def elu_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside)
    tl.store(out_ptr + offsets, tl.where(x > 0, x, expm1(x)), mask=inside)


class ModelNew(nn.Module):
    def forward(self, x):
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(x.numel(), 1024),)
        elu_kernel[grid](x.contiguous(), out, x.numel(), BLOCK=1024)
        return out
