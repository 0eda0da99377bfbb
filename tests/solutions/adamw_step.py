import triton
import triton.language as tl
from torch import nn


@triton.jit
def adamw_step_kernel(
    weight_ptr,
    grad_ptr,
    mean_ptr,
    square_ptr,
    new_weight_ptr,
    new_mean_ptr,
    new_square_ptr,
    size,
    BLOCK: tl.constexpr,
):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    weight = tl.load(weight_ptr + offsets, mask=inside)
    grad = tl.load(grad_ptr + offsets, mask=inside)
    mean = tl.load(mean_ptr + offsets, mask=inside)
    square = tl.load(square_ptr + offsets, mask=inside)
    new_mean = 0.9 * mean + 0.1 * grad
    new_square = 0.95 * square + 0.05 * grad * grad
    new_weight = 0.99 * weight - 0.1 * new_mean / (tl.sqrt(new_square) + 1e-8)
    tl.store(new_weight_ptr + offsets, new_weight, mask=inside)
    tl.store(new_mean_ptr + offsets, new_mean, mask=inside)
    tl.store(new_square_ptr + offsets, new_square, mask=inside)


class ModelNew(nn.Module):
    def forward(self, weight, grad, mean, square):
        new_weight = weight.new_empty(weight.shape)
        new_mean = weight.new_empty(weight.shape)
        new_square = weight.new_empty(weight.shape)
        grid = (triton.cdiv(weight.numel(), 1024),)
        adamw_step_kernel[grid](
            weight.contiguous(),
            grad.contiguous(),
            mean.contiguous(),
            square.contiguous(),
            new_weight,
            new_mean,
            new_square,
            weight.numel(),
            BLOCK=1024,
        )
        return new_weight, new_mean, new_square
