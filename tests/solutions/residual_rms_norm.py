import triton
import triton.language as tl
from torch import nn


@triton.jit
def residual_rms_norm_kernel(
    x_ptr, residual_ptr, weight_ptr, normed_ptr, stream_ptr, columns, BLOCK: tl.constexpr
):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    residual = tl.load(residual_ptr + offsets, mask=inside, other=0.0)
    weight = tl.load(weight_ptr + lanes, mask=inside, other=0.0)
    stream = x + residual
    normed = stream * tl.rsqrt(tl.sum(stream * stream, axis=0) / columns + 1e-6) * weight
    tl.store(normed_ptr + offsets, normed, mask=inside)
    tl.store(stream_ptr + offsets, stream, mask=inside)


class ModelNew(nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.norm = nn.RMSNorm(columns, eps=1e-6)

    def forward(self, x, residual):
        columns = x.shape[-1]
        normed = x.new_empty(x.shape)
        stream = x.new_empty(x.shape)
        block = triton.next_power_of_2(columns)
        residual_rms_norm_kernel[(x.numel() // columns,)](
            x.contiguous(),
            residual.contiguous(),
            self.norm.weight,
            normed,
            stream,
            columns,
            BLOCK=block,
            num_warps=8,
        )
        return normed, stream
