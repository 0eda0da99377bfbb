import triton
import triton.language as tl
from torch import nn


@triton.jit
def log_softmax(x):
    shifted = x - tl.max(x, axis=0)
    return shifted - tl.log(tl.sum(tl.exp(shifted), axis=0))


@triton.jit
def kl_divergence_kernel(p_logits_ptr, q_logits_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    p_logits = tl.load(p_logits_ptr + offsets, mask=inside, other=float("-inf"))
    q_logits = tl.load(q_logits_ptr + offsets, mask=inside, other=float("-inf"))
    log_p = tl.where(inside, log_softmax(p_logits), 0.0)
    log_q = tl.where(inside, log_softmax(q_logits), 0.0)
    out = tl.sum(tl.exp(log_p) * (log_p - log_q), axis=0)
    tl.store(out_ptr + row, out)


class ModelNew(nn.Module):
    def forward(self, p_logits, q_logits):
        columns = p_logits.shape[-1]
        out = p_logits.new_empty(p_logits.shape[:-1])
        block = triton.next_power_of_2(columns)
        kl_divergence_kernel[(p_logits.numel() // columns,)](
            p_logits.contiguous(), q_logits.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
