import triton
import triton.language as tl
from torch import nn


@triton.jit
def softmax_backward_kernel(probs_ptr, grad_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    probs = tl.load(probs_ptr + offsets, mask=inside, other=0.0)
    grad = tl.load(grad_ptr + offsets, mask=inside, other=0.0)
    out = probs * (grad - tl.sum(grad * probs, axis=0))
    tl.store(out_ptr + offsets, out, mask=inside)


class ModelNew(nn.Module):
    def forward(self, probs, grad):
        columns = probs.shape[-1]
        out = probs.new_empty(probs.shape)
        block = triton.next_power_of_2(columns)
        softmax_backward_kernel[(probs.numel() // columns,)](
            probs.contiguous(), grad.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
