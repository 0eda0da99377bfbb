import triton
import triton.language as tl
from torch import nn


@triton.jit
def modulated_layer_norm_kernel(x_ptr, scale_ptr, shift_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    scale = tl.load(scale_ptr + offsets, mask=inside, other=0.0)
    shift = tl.load(shift_ptr + offsets, mask=inside, other=0.0)
    centered = tl.where(inside, x - tl.sum(x, axis=0) / columns, 0.0)
    normed = centered * tl.rsqrt(tl.sum(centered * centered, axis=0) / columns + 1e-5)
    out = normed * (1 + scale) + shift
    tl.store(out_ptr + offsets, out, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, scale, shift):
        columns = x.shape[-1]
        out = x.new_empty(x.shape)
        block = triton.next_power_of_2(columns)
        modulated_layer_norm_kernel[(x.numel() // columns,)](
            x.contiguous(),
            scale.contiguous(),
            shift.contiguous(),
            out,
            columns,
            BLOCK=block,
            num_warps=8,
        )
        return out
