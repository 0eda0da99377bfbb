import triton
import triton.language as tl
from torch import nn


@triton.jit
def rotary_kernel(x_ptr, cos_ptr, sin_ptr, out_ptr, pairs, length, half, BLOCK: tl.constexpr):
    pair = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = pair < pairs
    cos = tl.load(cos_ptr + pair % (length * half))
    sin = tl.load(sin_ptr + pair % (length * half))
    first = pair // half * 2 * half + pair % half
    second = first + half
    real = tl.load(x_ptr + first, mask=inside)
    imaginary = tl.load(x_ptr + second, mask=inside)
    tl.store(out_ptr + first, real * cos - imaginary * sin, mask=inside)
    tl.store(out_ptr + second, real * sin + imaginary * cos, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x, cos, sin):
        length, half = cos.shape
        pairs = x.numel() // 2
        out = x.new_empty(x.shape)
        rotary_kernel[(triton.cdiv(pairs, 512),)](
            x.contiguous(), cos.contiguous(), sin.contiguous(), out, pairs, length, half, BLOCK=512
        )
        return out
