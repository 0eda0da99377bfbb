"""How a referee and a candidate both find the tensors of a model and of its result."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn


def leaves(value: Any) -> Iterator[Any]:
    """Everything inside nested tuples, lists and dictionaries, but for None."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield value


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def state_of(model: nn.Module) -> dict[str, Tensor]:
    """Parameters, buffers, and the tensors that are plain attributes."""
    state: dict[str, Tensor] = dict(model.named_parameters()) | dict(model.named_buffers())
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, Tensor):
                state.setdefault(f"{prefix}.{name}".lstrip("."), value)
    return state


def switch_off_dropout(model: nn.Module) -> None:
    """No kernel can repeat PyTorch's random mask. The rest stays in the mode it was built in."""
    for module in model.modules():
        if isinstance(module, nn.modules.dropout._DropoutNd | nn.MultiheadAttention):
            module.training = False
        elif isinstance(module, nn.RNNBase):
            module.dropout = 0.0


def set_matmul_precision(allow_tf32: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = allow_tf32
    torch.backends.cudnn.allow_tf32 = allow_tf32
    torch.backends.cudnn.enabled, torch.backends.cudnn.benchmark = True, False
    torch.backends.cuda.matmul.allow_fp16_accumulation = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
