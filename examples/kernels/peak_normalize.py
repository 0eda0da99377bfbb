import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def peak_normalize(
    x_ptr: tl.tensor, out_ptr: tl.tensor, columns: tl.tensor, BLOCK: tl.constexpr
) -> None:
    lanes = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0) * columns + lanes, lanes < columns
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    tl.store(out_ptr + offsets, x / (tl.max(tl.abs(x), axis=0) + 1e-6), mask=inside)


class ModelNew(torch.nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        (rows, columns), out = x.shape, x.new_empty(x.shape)
        peak_normalize[(rows,)](x.contiguous(), out, columns, triton.next_power_of_2(columns))
        return out
