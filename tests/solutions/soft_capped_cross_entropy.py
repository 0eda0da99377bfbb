import triton
import triton.language as tl
from torch import nn


@triton.jit
def tanh(x):
    # Near 0 the quotient loses its digits to cancellation, so the series takes over.
    decay = tl.exp(-2 * tl.abs(x))
    far = tl.where(x < 0, -1.0, 1.0) * (1 - decay) / (1 + decay)
    s = x * x
    near = x * (1 + s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * 62 / 2835))))
    return tl.where(s < 0.0625, near, far)


@triton.jit
def log_softmax(x):
    shifted = x - tl.max(x, axis=0)
    return shifted - tl.log(tl.sum(tl.exp(shifted), axis=0))


@triton.jit
def soft_capped_cross_entropy_kernel(logits_ptr, label_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    logits = tl.load(logits_ptr + offsets, mask=inside, other=0.0)
    label = tl.load(label_ptr + row)
    capped = tl.where(inside, 30 * tanh(logits / 30), float("-inf"))
    out = -tl.sum(tl.where(lanes == label, log_softmax(capped), 0.0), axis=0)
    tl.store(out_ptr + row, out)


class ModelNew(nn.Module):
    def forward(self, logits, label):
        columns = logits.shape[-1]
        out = logits.new_empty(logits.shape[:-1])
        block = triton.next_power_of_2(columns)
        soft_capped_cross_entropy_kernel[(logits.numel() // columns,)](
            logits.contiguous(), label.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
