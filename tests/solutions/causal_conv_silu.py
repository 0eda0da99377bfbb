import triton
import triton.language as tl
from torch import nn


@triton.jit
def causal_conv_kernel(
    x_ptr, weight_ptr, bias_ptr, out_ptr, size, channels, length, BLOCK: tl.constexpr
):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    channel = offsets // length % channels
    total = tl.load(bias_ptr + channel)
    for back in tl.static_range(4):
        x = tl.load(x_ptr + offsets - back, mask=inside & (offsets % length >= back), other=0.0)
        total += x * tl.load(weight_ptr + channel * 4 + 3 - back)
    tl.store(out_ptr + offsets, total * tl.sigmoid(total), mask=inside)


class ModelNew(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, kernel_size=4, padding=3, groups=channels)

    def forward(self, x):
        _, channels, length = x.shape
        out = x.new_empty(x.shape)
        grid = (triton.cdiv(x.numel(), 1024),)
        causal_conv_kernel[grid](
            x.contiguous(),
            self.conv.weight,
            self.conv.bias,
            out,
            x.numel(),
            channels,
            length,
            BLOCK=1024,
        )
        return out
