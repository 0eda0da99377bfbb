import triton
import triton.language as tl
from torch import nn


@triton.jit
def weight_norm_kernel(direction_ptr, length_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    direction = tl.load(direction_ptr + offsets, mask=inside, other=0.0)
    length = tl.load(length_ptr + row)
    out = direction * (length / tl.sqrt(tl.sum(direction * direction, axis=0)))
    tl.store(out_ptr + offsets, out, mask=inside)


class ModelNew(nn.Module):
    def forward(self, direction, length):
        columns = direction.shape[-1]
        out = direction.new_empty(direction.shape)
        block = triton.next_power_of_2(columns)
        weight_norm_kernel[(direction.numel() // columns,)](
            direction.contiguous(), length.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
