import triton
import triton.language as tl
from torch import nn


@triton.jit
def cross_entropy_backward_kernel(logits_ptr, label_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    logits = tl.load(logits_ptr + offsets, mask=inside, other=float("-inf"))
    label = tl.load(label_ptr + row)
    weights = tl.exp(logits - tl.max(logits, axis=0))
    out = weights / tl.sum(weights, axis=0) - tl.where(lanes == label, 1.0, 0.0)
    tl.store(out_ptr + offsets, out, mask=inside)


class ModelNew(nn.Module):
    def forward(self, logits, label):
        columns = logits.shape[-1]
        out = logits.new_empty(logits.shape)
        block = triton.next_power_of_2(columns)
        cross_entropy_backward_kernel[(logits.numel() // columns,)](
            logits.contiguous(), label.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
