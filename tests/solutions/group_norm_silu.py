import triton
import triton.language as tl
from torch import nn


@triton.jit
def group_norm_silu_kernel(
    x_ptr, weight_ptr, bias_ptr, out_ptr, size, pixels, channels, BLOCK: tl.constexpr
):
    first = tl.program_id(0) * size
    lanes = tl.arange(0, BLOCK)
    sums = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, size, BLOCK):
        sums += tl.load(x_ptr + first + start + lanes, mask=start + lanes < size, other=0.0)
    mean = tl.sum(sums, axis=0) / size
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, size, BLOCK):
        inside = start + lanes < size
        x = tl.load(x_ptr + first + start + lanes, mask=inside)
        squares += tl.where(inside, (x - mean) * (x - mean), 0.0)
    inverse = tl.rsqrt(tl.sum(squares, axis=0) / size + 1e-5)
    for start in range(0, size, BLOCK):
        inside = start + lanes < size
        offsets = first + start + lanes
        channel = offsets // pixels % channels
        x = tl.load(x_ptr + offsets, mask=inside)
        normed = (x - mean) * inverse * tl.load(weight_ptr + channel) + tl.load(bias_ptr + channel)
        tl.store(out_ptr + offsets, normed * tl.sigmoid(normed), mask=inside)


class ModelNew(nn.Module):
    def __init__(self, groups, channels):
        super().__init__()
        self.norm = nn.GroupNorm(groups, channels)

    def forward(self, x):
        batch, channels, height, width = x.shape
        out = x.new_empty(x.shape)
        programs = batch * self.norm.num_groups
        group_norm_silu_kernel[(programs,)](
            x.contiguous(),
            self.norm.weight,
            self.norm.bias,
            out,
            x.numel() // programs,
            height * width,
            channels,
            BLOCK=2048,
        )
        return out
