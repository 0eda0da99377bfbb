import triton
import triton.language as tl
from torch import nn


@triton.jit
def log_softmax(x):
    shifted = x - tl.max(x, axis=0)
    return shifted - tl.log(tl.sum(tl.exp(shifted), axis=0))


@triton.jit
def cross_entropy_kernel(logits_ptr, label_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    logits = tl.load(logits_ptr + offsets, mask=inside, other=float("-inf"))
    label = tl.load(label_ptr + row)
    out = -tl.sum(tl.where(lanes == label, log_softmax(logits), 0.0), axis=0)
    tl.store(out_ptr + row, out)


class ModelNew(nn.Module):
    def forward(self, logits, label):
        columns = logits.shape[-1]
        out = logits.new_empty(logits.shape[:-1])
        block = triton.next_power_of_2(columns)
        cross_entropy_kernel[(logits.numel() // columns,)](
            logits.contiguous(), label.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
