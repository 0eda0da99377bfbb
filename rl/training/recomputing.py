"""Selective recomputation: what is large and quick to make is made again for the backward pass."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

_MARK = "_make_again"


def recomputable(value: Tensor, make_again: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Marks `value`. It pays only if the backward pass holds `inputs` anyway."""
    if value.requires_grad:
        held = [each.detach() for each in inputs]
        setattr(value, _MARK, lambda: make_again(*held))
    return value


def recomputing() -> AbstractContextManager[None]:
    """Within it, autograd does not hold on to marked tensors."""
    return saved_tensors_hooks(
        lambda saved: getattr(saved, _MARK, None) or saved.detach(),
        lambda kept: kept() if callable(kept) else kept,
    )
