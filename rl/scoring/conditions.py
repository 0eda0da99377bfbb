"""What the reference and a submission are both built and called under."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks
from torch.overrides import TorchFunctionMode

from rl.scoring.protocol import Rules
from rl.scoring.tensors import state_of

# KernelBench's. A submission is always built from it, and so is the reference that it is paired by.
BUILD_SEED = 42
_seed_numpy, _seed_python = np.random.seed, random.seed
_DROPOUTS = frozenset(
    {"dropout", "dropout1d", "dropout2d", "dropout3d", "native_dropout"}
    | {"alpha_dropout", "feature_dropout", "feature_alpha_dropout"}
)
_DROPOUT_P_AT = {"scaled_dot_product_attention": 4, "multi_head_attention_forward": 10}


def seed_all(seed: int) -> None:
    _seed_python(seed)
    _seed_numpy(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def settle(model: nn.Module, device: str, mode: str | None, dtype: str | None) -> None:
    """Put a model that has just been built where and how the problem wants it."""
    model.to(device)
    if dtype:
        for tensor in state_of(model).values():
            if tensor.is_floating_point():
                tensor.data = tensor.data.to(getattr(torch, dtype))
    if mode:
        model.train(mode == "train")
    # No kernel can repeat PyTorch's random mask.
    for module in model.modules():
        if isinstance(module, nn.modules.dropout._DropoutNd | nn.MultiheadAttention):
            module.training = False
        elif isinstance(module, nn.RNNBase):
            module.dropout = 0.0


class WithoutDropout(TorchFunctionMode):
    """For the dropout that is a function, and so has no module to switch off."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "").partition(".")[0].rstrip("_")
        if name in _DROPOUTS:
            kept = args[0] if args else kwargs["input"]
            masked = name == "native_dropout"
            return (kept, torch.ones_like(kept, dtype=torch.bool)) if masked else kept
        if place := _DROPOUT_P_AT.get(name):
            if len(args) > place:
                args = (*args[:place], 0.0, *args[place + 1 :])
            else:
                kwargs = kwargs | {"dropout_p": 0.0}
        return function(*args, **kwargs)


@contextlib.contextmanager
def order_of_building() -> Iterator[Callable[[nn.Module], dict[str, Tensor]]]:
    """Gives a `state_of` in the order of making. PyTorch lists a module's own weights first."""
    ranks: dict[tuple[int, str], int] = {}

    def note(module: nn.Module, name: str, _: Any) -> None:
        ranks.setdefault((id(module), name), len(ranks))

    def in_order(model: nn.Module) -> dict[str, Tensor]:
        owners = {prefix: id(module) for prefix, module in model.named_modules()}

        def rank(item: tuple[str, Tensor]) -> int:
            prefix, _, name = item[0].rpartition(".")
            return ranks.get((owners.get(prefix, 0), name), len(ranks))

        return dict(sorted(state_of(model).items(), key=rank))

    with (
        hooks.register_module_parameter_registration_hook(note),
        hooks.register_module_buffer_registration_hook(note),
    ):
        yield in_order


def first_values(tensor: Tensor) -> tuple[Any, ...]:
    """Enough to know a random weight again."""
    dense = tensor.layout == torch.strided and not tensor.is_meta
    return tuple(tensor.detach().flatten()[:8].tolist()) if dense else ()


def set_matmul_precision(rules: Rules) -> None:
    """KernelBench leaves PyTorch's defaults, which have TF32 for convolutions alone."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    matmul.allow_tf32 = rules.allow_tf32 and not rules.as_kernelbench
    cudnn.allow_tf32 = rules.allow_tf32 or rules.as_kernelbench
    cudnn.enabled, cudnn.benchmark = True, False
    matmul.allow_fp16_accumulation = False
    matmul.allow_fp16_reduced_precision_reduction = rules.as_kernelbench
    matmul.allow_bf16_reduced_precision_reduction = rules.as_kernelbench
