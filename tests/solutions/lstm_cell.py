import triton
import triton.language as tl
from torch import nn


@triton.jit
def tanh(x):
    # Near 0 the quotient loses its digits to cancellation, so the series takes over.
    decay = tl.exp(-2 * tl.abs(x))
    far = tl.where(x < 0, -1.0, 1.0) * (1 - decay) / (1 + decay)
    s = x * x
    near = x * (1 + s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * 62 / 2835))))
    return tl.where(s < 0.0625, near, far)


@triton.jit
def lstm_cell_kernel(
    write_ptr,
    forget_ptr,
    candidate_ptr,
    read_ptr,
    cell_ptr,
    hidden_ptr,
    new_cell_ptr,
    size,
    BLOCK: tl.constexpr,
):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    write = tl.load(write_ptr + offsets, mask=inside)
    forget = tl.load(forget_ptr + offsets, mask=inside)
    candidate = tl.load(candidate_ptr + offsets, mask=inside)
    read = tl.load(read_ptr + offsets, mask=inside)
    cell = tl.load(cell_ptr + offsets, mask=inside)
    new_cell = tl.sigmoid(forget) * cell + tl.sigmoid(write) * tanh(candidate)
    hidden = tl.sigmoid(read) * tanh(new_cell)
    tl.store(hidden_ptr + offsets, hidden, mask=inside)
    tl.store(new_cell_ptr + offsets, new_cell, mask=inside)


class ModelNew(nn.Module):
    def forward(self, write, forget, candidate, read, cell):
        hidden = write.new_empty(write.shape)
        new_cell = write.new_empty(write.shape)
        grid = (triton.cdiv(write.numel(), 1024),)
        lstm_cell_kernel[grid](
            write.contiguous(),
            forget.contiguous(),
            candidate.contiguous(),
            read.contiguous(),
            cell.contiguous(),
            hidden,
            new_cell,
            write.numel(),
            BLOCK=1024,
        )
        return hidden, new_cell
