import triton
import triton.language as tl
from torch import nn


@triton.jit
def dequantize_int8_kernel(values_ptr, scale_ptr, out_ptr, size, columns, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    values = tl.load(values_ptr + offsets, mask=inside)
    scale = tl.load(scale_ptr + offsets // columns, mask=inside)
    tl.store(out_ptr + offsets, values.to(tl.float32) * scale, mask=inside)


class ModelNew(nn.Module):
    def forward(self, values, scale):
        out = values.new_empty(values.shape, dtype=scale.dtype)
        grid = (triton.cdiv(values.numel(), 1024),)
        dequantize_int8_kernel[grid](
            values.contiguous(),
            scale.contiguous(),
            out,
            values.numel(),
            values.shape[-1],
            BLOCK=1024,
        )
        return out
