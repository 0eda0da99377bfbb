import triton
import triton.language as tl
from torch import nn


@triton.jit
def epilogue_kernel(x_ptr, bias_ptr, out_ptr, size, pixels, filters, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    x = tl.load(x_ptr + offsets, mask=inside) + tl.load(bias_ptr + offsets // pixels % filters)
    tl.store(out_ptr + offsets, x + x * tl.sigmoid(x), mask=inside)


class ModelNew(nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        self.conv = nn.Conv2d(channels, filters, kernel_size=3, padding=1)

    def forward(self, x):
        x = nn.functional.conv2d(x, self.conv.weight, padding=1).contiguous()
        _, filters, height, width = x.shape
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(x.numel(), 1024),)
        epilogue_kernel[grid](
            x, self.conv.bias, out, x.numel(), height * width, filters, BLOCK=1024
        )
        return out
