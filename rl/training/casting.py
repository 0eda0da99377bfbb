"""Mixed precision for a model on one rank, where FSDP would only copy each gradient to and fro."""

from typing import Any

import torch
from torch import Tensor


def cast(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Under FSDP, or where it is frozen, a weight already has that type."""
    return weight if weight.dtype == dtype else _Cast.apply(weight, dtype)


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.weight = weight
        return weight.to(dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None]:
        # Widened as it is added. Autograd would first make a wide copy, which doubles the traffic.
        if ctx.weight.grad is None:
            ctx.weight.grad = gradient.to(ctx.weight.dtype, memory_format=torch.contiguous_format)
        else:
            ctx.weight.grad.add_(gradient)
        return None, None
