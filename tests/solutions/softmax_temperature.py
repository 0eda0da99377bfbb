import triton
import triton.language as tl
from torch import nn


@triton.jit
def softmax_temperature_kernel(x_ptr, out_ptr, temperature, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    scaled = tl.where(inside, x / temperature, float("-inf"))
    weights = tl.exp(scaled - tl.max(scaled, axis=0))
    out = weights / tl.sum(weights, axis=0)
    tl.store(out_ptr + offsets, out, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, temperature):
        columns = x.shape[-1]
        out = x.new_empty(x.shape)
        block = triton.next_power_of_2(columns)
        softmax_temperature_kernel[(x.numel() // columns,)](
            x.contiguous(), out, temperature, columns, BLOCK=block, num_warps=8
        )
        return out
