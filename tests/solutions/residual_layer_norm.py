import triton
import triton.language as tl
from torch import nn


@triton.jit
def residual_layer_norm_kernel(
    x_ptr, residual_ptr, weight_ptr, bias_ptr, out_ptr, columns, BLOCK: tl.constexpr
):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    residual = tl.load(residual_ptr + offsets, mask=inside, other=0.0)
    weight = tl.load(weight_ptr + lanes, mask=inside, other=0.0)
    bias = tl.load(bias_ptr + lanes, mask=inside, other=0.0)
    x += residual
    centered = tl.where(inside, x - tl.sum(x, axis=0) / columns, 0.0)
    normed = centered * tl.rsqrt(tl.sum(centered * centered, axis=0) / columns + 1e-5)
    out = normed * weight + bias
    tl.store(out_ptr + offsets, out, mask=inside)


class ModelNew(nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.norm = nn.LayerNorm(columns)

    def forward(self, x, residual):
        columns = x.shape[-1]
        out = x.new_empty(x.shape)
        block = triton.next_power_of_2(columns)
        residual_layer_norm_kernel[(x.numel() // columns,)](
            x.contiguous(),
            residual.contiguous(),
            self.norm.weight,
            self.norm.bias,
            out,
            columns,
            BLOCK=block,
            num_warps=8,
        )
        return out
