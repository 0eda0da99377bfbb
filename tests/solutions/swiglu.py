import triton
import triton.language as tl
from torch import nn


@triton.jit
def swiglu_kernel(gate_ptr, up_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    gate = tl.load(gate_ptr + offsets, mask=inside)
    up = tl.load(up_ptr + offsets, mask=inside)
    tl.store(out_ptr + offsets, gate * tl.sigmoid(gate) * up, mask=inside)


class ModelNew(nn.Module):
    def forward(self, gate, up):
        out = gate.new_empty(gate.shape)
        grid = (triton.cdiv(gate.numel(), 1024),)
        swiglu_kernel[grid](gate.contiguous(), up.contiguous(), out, gate.numel(), BLOCK=1024)
        return out
