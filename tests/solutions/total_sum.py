import triton
import triton.language as tl
from torch import nn


@triton.jit
def partial_sums_kernel(x_ptr, partial_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < size, other=0.0)
    tl.store(partial_ptr + tl.program_id(0), tl.sum(x, axis=0))


@triton.jit
def total_kernel(partial_ptr, out_ptr, count, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    partial = tl.load(partial_ptr + lanes, mask=lanes < count, other=0.0)
    tl.store(out_ptr, tl.sum(partial, axis=0))


class ModelNew(nn.Module):
    def forward(self, x):
        count = triton.cdiv(x.numel(), 4096)
        partial = x.new_empty(count)
        out = x.new_empty(())
        partial_sums_kernel[(count,)](x.contiguous(), partial, x.numel(), BLOCK=4096)
        total_kernel[(1,)](partial, out, count, BLOCK=triton.next_power_of_2(count))
        return out
