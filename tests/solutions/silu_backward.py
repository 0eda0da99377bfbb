import triton
import triton.language as tl
from torch import nn


@triton.jit
def silu_backward_kernel(x_ptr, grad_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside)
    grad = tl.load(grad_ptr + offsets, mask=inside)
    sigmoid = tl.sigmoid(x)
    out = grad * sigmoid * (1 + x * (1 - sigmoid))
    tl.store(out_ptr + offsets, out, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, grad):
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(x.numel(), 1024),)
        silu_backward_kernel[grid](x.contiguous(), grad.contiguous(), out, x.numel(), BLOCK=1024)
        return out
