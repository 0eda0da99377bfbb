import triton
import triton.language as tl
from torch import nn


@triton.jit
def cosine_similarity_kernel(x_ptr, y_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    y = tl.load(y_ptr + offsets, mask=inside, other=0.0)
    x_length = tl.maximum(tl.sqrt(tl.sum(x * x, axis=0)), 1e-8)
    y_length = tl.maximum(tl.sqrt(tl.sum(y * y, axis=0)), 1e-8)
    out = tl.sum(x * y, axis=0) / (x_length * y_length)
    tl.store(out_ptr + row, out)


class ModelNew(nn.Module):
    def forward(self, x, y):
        columns = x.shape[-1]
        out = x.new_empty(x.shape[:-1])
        block = triton.next_power_of_2(columns)
        cosine_similarity_kernel[(x.numel() // columns,)](
            x.contiguous(), y.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
