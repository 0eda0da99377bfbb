import triton
import triton.language as tl
from torch import nn


@triton.jit
def merge_attention_kernel(
    first_ptr,
    first_lse_ptr,
    second_ptr,
    second_lse_ptr,
    out_ptr,
    size,
    columns,
    BLOCK: tl.constexpr,
):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    first = tl.load(first_ptr + offsets, mask=inside)
    first_lse = tl.load(first_lse_ptr + offsets // columns, mask=inside)
    second = tl.load(second_ptr + offsets, mask=inside)
    second_lse = tl.load(second_lse_ptr + offsets // columns, mask=inside)
    share = tl.sigmoid(first_lse - second_lse)
    out = share * first + (1 - share) * second
    tl.store(out_ptr + offsets, out, mask=inside)


class ModelNew(nn.Module):
    def forward(self, first, first_lse, second, second_lse):
        out = first.new_empty(first.shape)
        grid = (triton.cdiv(first.numel(), 1024),)
        merge_attention_kernel[grid](
            first.contiguous(),
            first_lse.contiguous(),
            second.contiguous(),
            second_lse.contiguous(),
            out,
            first.numel(),
            first.shape[-1],
            BLOCK=1024,
        )
        return out
