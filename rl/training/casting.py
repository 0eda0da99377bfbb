"""Mixed precision for a model on one rank, where FSDP would only copy each gradient to and fro."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rl.training.recomputing import recomputable


def cast(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Under FSDP, or where it is frozen, a weight already has that type."""
    if weight.dtype == dtype:
        return weight
    return recomputable(_Cast.apply(weight, dtype), lambda master: master.to(dtype), weight)


def accumulating_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The product that makes the gradient of a weight from `cast` also adds it to the master's."""
    fused = hasattr(weight.grad_fn, "master") and len(x)
    return _Linear.apply(x, weight, bias) if fused else F.linear(x, weight, bias)


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, master: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.master = master
        ctx.set_materialize_grads(False)
        return master.to(dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[None, None]:
        if gradient is None:  # `_Linear` has added it already.
            return None, None
        # Widened as it is added. Autograd would first make a wide copy, which doubles the traffic.
        if ctx.master.grad is None:
            ctx.master.grad = gradient.to(ctx.master.dtype, memory_format=torch.contiguous_format)
        else:
            ctx.master.grad.add_(gradient)
        return None, None


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Any, bias: Tensor | None) -> Tensor:
        ctx.owner = weight.grad_fn.master
        ctx.save_for_backward(x, weight)
        return F.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor | None]:
        (x, weight), owner = ctx.saved_tensors, ctx.owner
        if owner.grad is None:
            owner.grad = torch.mm(gradient.T, x, out_dtype=owner.dtype)
        else:
            torch.addmm(owner.grad, gradient.T, x, out_dtype=owner.dtype, out=owner.grad)
        return gradient @ weight, None, gradient.sum(0) if ctx.needs_input_grad[2] else None
