import triton
import triton.language as tl
from torch import nn


@triton.jit
def batch_norm_inference_kernel(
    x_ptr, mean_ptr, variance_ptr, weight_ptr, bias_ptr, out_ptr, size, columns, BLOCK: tl.constexpr
):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside)
    mean = tl.load(mean_ptr + offsets % columns, mask=inside)
    variance = tl.load(variance_ptr + offsets % columns, mask=inside)
    weight = tl.load(weight_ptr + offsets % columns, mask=inside)
    bias = tl.load(bias_ptr + offsets % columns, mask=inside)
    tl.store(out_ptr + offsets, (x - mean) * tl.rsqrt(variance + 1e-5) * weight + bias, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, mean, variance, weight, bias):
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(x.numel(), 1024),)
        batch_norm_inference_kernel[grid](
            x.contiguous(),
            mean.contiguous(),
            variance.contiguous(),
            weight.contiguous(),
            bias.contiguous(),
            out,
            x.numel(),
            x.shape[-1],
            BLOCK=1024,
        )
        return out
