import triton
import triton.language as tl
from torch import nn


@triton.jit
def lerp_kernel(start_ptr, end_ptr, weight_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    start = tl.load(start_ptr + offsets, mask=inside)
    end = tl.load(end_ptr + offsets, mask=inside)
    weight = tl.load(weight_ptr + offsets, mask=inside)
    tl.store(out_ptr + offsets, start + weight * (end - start), mask=inside)


class ModelNew(nn.Module):
    def forward(self, start, end, weight):
        out = start.new_empty(start.shape)
        grid = (triton.cdiv(start.numel(), 1024),)
        lerp_kernel[grid](
            start.contiguous(),
            end.contiguous(),
            weight.contiguous(),
            out,
            start.numel(),
            BLOCK=1024,
        )
        return out
