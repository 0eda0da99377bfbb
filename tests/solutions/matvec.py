import triton
import triton.language as tl
from torch import nn


@triton.jit
def matvec_kernel(matrix_ptr, vector_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    matrix = tl.load(matrix_ptr + offsets, mask=inside, other=0.0)
    vector = tl.load(vector_ptr + lanes, mask=inside, other=0.0)
    out = tl.sum(matrix * vector, axis=0)
    tl.store(out_ptr + row, out)


class ModelNew(nn.Module):
    def forward(self, matrix, vector):
        columns = matrix.shape[-1]
        out = matrix.new_empty(matrix.shape[:-1])
        block = triton.next_power_of_2(columns)
        matvec_kernel[(matrix.numel() // columns,)](
            matrix.contiguous(), vector.contiguous(), out, columns, BLOCK=block, num_warps=8
        )
        return out
