import triton
import triton.language as tl
from torch import nn


@triton.jit
def online_softmax_kernel(x_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    first = tl.program_id(0) * columns
    lanes = tl.arange(0, BLOCK)
    peak = tl.full((), float("-inf"), tl.float32)
    total = tl.zeros((), tl.float32)
    for start in range(0, columns, BLOCK):
        inside = start + lanes < columns
        x = tl.load(x_ptr + first + start + lanes, mask=inside, other=float("-inf"))
        new_peak = tl.maximum(peak, tl.max(x, axis=0))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(x - new_peak), axis=0)
        peak = new_peak
    for start in range(0, columns, BLOCK):
        inside = start + lanes < columns
        x = tl.load(x_ptr + first + start + lanes, mask=inside, other=float("-inf"))
        tl.store(out_ptr + first + start + lanes, tl.exp(x - peak) / total, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x):
        rows, columns = x.shape
        out = x.new_empty(x.shape)
        online_softmax_kernel[(rows,)](x.contiguous(), out, columns, BLOCK=4096, num_warps=16)
        return out
