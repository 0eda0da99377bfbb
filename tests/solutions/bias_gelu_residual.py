import triton
import triton.language as tl
from torch import nn


@triton.jit
def gelu(x):
    return 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))


@triton.jit
def bias_gelu_residual_kernel(
    x_ptr, bias_ptr, residual_ptr, out_ptr, size, columns, BLOCK: tl.constexpr
):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside)
    bias = tl.load(bias_ptr + offsets % columns, mask=inside)
    residual = tl.load(residual_ptr + offsets, mask=inside)
    tl.store(out_ptr + offsets, residual + gelu(x + bias), mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, bias, residual):
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(x.numel(), 1024),)
        bias_gelu_residual_kernel[grid](
            x.contiguous(),
            bias.contiguous(),
            residual.contiguous(),
            out,
            x.numel(),
            x.shape[-1],
            BLOCK=1024,
        )
        return out
