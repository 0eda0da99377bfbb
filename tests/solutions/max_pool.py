import triton
import triton.language as tl
from torch import nn


@triton.jit
def max_pool_kernel(x_ptr, out_ptr, size, height, width, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    column = offsets % (width // 2)
    row = offsets // (width // 2) % (height // 2)
    plane = offsets // (width // 2) // (height // 2)
    corner = x_ptr + (plane * height + 2 * row) * width + 2 * column
    upper = tl.maximum(tl.load(corner, mask=inside), tl.load(corner + 1, mask=inside))
    corner += width
    lower = tl.maximum(tl.load(corner, mask=inside), tl.load(corner + 1, mask=inside))
    tl.store(out_ptr + offsets, tl.maximum(upper, lower), mask=inside)


class ModelNew(nn.Module):
    def forward(self, x):
        batch, channels, height, width = x.shape
        out = x.new_empty(batch, channels, height // 2, width // 2)
        grid = (triton.cdiv(out.numel(), 512),)
        max_pool_kernel[grid](x.contiguous(), out, out.numel(), height, width, BLOCK=512)
        return out
