import triton
import triton.language as tl
from torch import nn


@triton.jit
def huber_loss_kernel(x_ptr, target_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    target = tl.load(target_ptr + offsets, mask=inside, other=0.0)
    gap = tl.abs(x - target)
    out = tl.sum(tl.where(gap < 1, 0.5 * gap * gap, gap - 0.5), axis=0) / columns
    tl.store(out_ptr + row, out)


class ModelNew(nn.Module):
    def forward(self, x, target):
        columns = x.shape[-1]
        out = x.new_empty(x.shape[:-1])
        block = triton.next_power_of_2(columns)
        huber_loss_kernel[(x.numel() // columns,)](
            x.contiguous(), target.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
