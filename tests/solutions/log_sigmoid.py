import triton
import triton.language as tl
from torch import nn


@triton.jit
def softplus(x):
    tail = tl.exp(-tl.abs(x))
    log1p = tl.where(tail < 0.01, tail * (1 - tail * (1 / 2 - tail / 3)), tl.log(1 + tail))
    return tl.maximum(x, 0.0) + log1p


@triton.jit
def log_sigmoid_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside)
    tl.store(out_ptr + offsets, -softplus(-x), mask=inside)


class ModelNew(nn.Module):
    def forward(self, x):
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(x.numel(), 1024),)
        log_sigmoid_kernel[grid](x.contiguous(), out, x.numel(), BLOCK=1024)
        return out
