import triton
import triton.language as tl
from torch import nn


@triton.jit
def alibi_softmax_kernel(scores_ptr, slopes_ptr, out_ptr, length, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    key = tl.arange(0, BLOCK)
    distance = row % length - key
    scores = tl.load(scores_ptr + row * length + key, mask=distance >= 0, other=float("-inf"))
    scores -= tl.load(slopes_ptr + row // length) * distance
    weights = tl.exp(scores - tl.max(scores, axis=0))
    tl.store(out_ptr + row * length + key, weights / tl.sum(weights, axis=0), mask=key < length)


class ModelNew(nn.Module):
    def forward(self, scores, slopes):
        heads, length, _ = scores.shape
        out = scores.new_empty(scores.shape)
        alibi_softmax_kernel[(heads * length,)](
            scores.contiguous(),
            slopes.contiguous(),
            out,
            length,
            BLOCK=triton.next_power_of_2(length),
        )
        return out
