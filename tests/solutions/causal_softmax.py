import triton
import triton.language as tl
from torch import nn


@triton.jit
def causal_softmax_kernel(scores_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    scores = tl.load(scores_ptr + offsets, mask=inside, other=0.0)
    seen = tl.where(lanes <= row % columns, scores, float("-inf"))
    weights = tl.exp(seen - tl.max(seen, axis=0))
    out = weights / tl.sum(weights, axis=0)
    tl.store(out_ptr + offsets, out, mask=inside)


class ModelNew(nn.Module):
    def forward(self, scores):
        columns = scores.shape[-1]
        out = scores.new_empty(scores.shape)
        block = triton.next_power_of_2(columns)
        causal_softmax_kernel[(scores.numel() // columns,)](
            scores.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
