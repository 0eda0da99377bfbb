import triton
import triton.language as tl
from torch import nn


@triton.jit
def rms_norm_backward_kernel(x_ptr, weight_ptr, grad_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    weight = tl.load(weight_ptr + lanes, mask=inside, other=0.0)
    grad = tl.load(grad_ptr + offsets, mask=inside, other=0.0)
    inverse = tl.rsqrt(tl.sum(x * x, axis=0) / columns + 1e-6)
    normed = x * inverse
    scaled = grad * weight
    out = inverse * (scaled - normed * tl.sum(scaled * normed, axis=0) / columns)
    tl.store(out_ptr + offsets, out, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, weight, grad):
        columns = x.shape[-1]
        out = x.new_empty(x.shape)
        block = triton.next_power_of_2(columns)
        rms_norm_backward_kernel[(x.numel() // columns,)](
            x.contiguous(),
            weight.contiguous(),
            grad.contiguous(),
            out,
            columns,
            BLOCK=block,
            num_warps=8,
        )
        return out
