import triton
import triton.language as tl
from torch import nn


@triton.jit
def momentum_step_kernel(
    weight_ptr, grad_ptr, velocity_ptr, new_weight_ptr, new_velocity_ptr, size, BLOCK: tl.constexpr
):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    weight = tl.load(weight_ptr + offsets, mask=inside)
    grad = tl.load(grad_ptr + offsets, mask=inside)
    velocity = tl.load(velocity_ptr + offsets, mask=inside)
    grad += 0.01 * weight
    new_velocity = 0.9 * velocity + grad
    new_weight = weight - 0.1 * (grad + 0.9 * new_velocity)
    tl.store(new_weight_ptr + offsets, new_weight, mask=inside)
    tl.store(new_velocity_ptr + offsets, new_velocity, mask=inside)


class ModelNew(nn.Module):
    def forward(self, weight, grad, velocity):
        new_weight = weight.new_empty(weight.shape)
        new_velocity = weight.new_empty(weight.shape)
        grid = (triton.cdiv(weight.numel(), 1024),)
        momentum_step_kernel[grid](
            weight.contiguous(),
            grad.contiguous(),
            velocity.contiguous(),
            new_weight,
            new_velocity,
            weight.numel(),
            BLOCK=1024,
        )
        return new_weight, new_velocity
