import triton
import triton.language as tl
from torch import nn


@triton.jit
def tanh(x):
    # Near 0 the quotient loses its digits to cancellation, so the series takes over.
    decay = tl.exp(-2 * tl.abs(x))
    far = tl.where(x < 0, -1.0, 1.0) * (1 - decay) / (1 + decay)
    s = x * x
    near = x * (1 + s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * 62 / 2835))))
    return tl.where(s < 0.0625, near, far)


@triton.jit
def tanh_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside)
    tl.store(out_ptr + offsets, tanh(x), mask=inside)


class ModelNew(nn.Module):
    def forward(self, x):
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(x.numel(), 1024),)
        tanh_kernel[grid](x.contiguous(), out, x.numel(), BLOCK=1024)
        return out
