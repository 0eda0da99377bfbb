"""What the reference does in one call, seen from the operators that it runs."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from rl.scoring import operators
from rl.scoring.tensors import tensors_in

_TF32_MASK = -(1 << 13)


@dataclass
class Profile:
    calls: int = 0
    names: set[str] = field(default_factory=set)
    computing: set[str] = field(default_factory=set)
    """The operators that do more than make, view or move values."""
    dtypes: set[torch.dtype] = field(default_factory=set)
    product_dtypes: set[torch.dtype] = field(default_factory=set)
    """The types that go into matrix products, convolutions and attention."""
    narrow: bool = False
    """Whether any operator met numbers of under 32 bits."""
    flops: int = 0
    """Of those operators alone."""
    read: set[int] = field(default_factory=set)
    """The addresses of the storages whose values were used."""
    largest: dict[str, int] = field(default_factory=dict)
    """For each computing operator, the elements of the largest tensor that it met."""
    jumps: bool = False
    chooses: bool = False


class EagerMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class Profiler(EagerMode):
    def __init__(self) -> None:
        super().__init__()
        self.profile = Profile()

    def __torch_dispatch__(
        self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **kwargs or {})
        profile, name = self.profile, operators.name_of(operator)
        profile.calls += not operators.is_view(operator)
        profile.names.add(name)
        profile.narrow |= any(
            each.itemsize < 4 and each.dtype != torch.bool for each in tensors_in([args, result])
        )
        if not operators.is_view(operator):
            profile.dtypes |= {tensor.dtype for tensor in tensors_in(result) if tensor.numel()}
        if operators.computes(operator):
            profile.computing.add(name)
            sizes = [tensor.numel() for tensor in tensors_in([args, result])]
            profile.largest[name] = max([profile.largest.get(name, 0), *sizes])
        profile.jumps |= operators.jumps(operator, args, kwargs or {})
        profile.chooses |= operators.chooses(operator)
        if not (operators.is_view(operator) or name in operators.UNINITIALISED | operators.FILLS):
            profile.read |= {address_of(tensor) for tensor in tensors_in([args, kwargs])}
        if operators.uses_tensor_cores(name):
            profile.product_dtypes |= {tensor.dtype for tensor in tensors_in(args)}
        if count := flop_registry.get(operator.overloadpacket):
            # Its formulas refuse some valid shapes, such as grouped queries'. Too few does no harm.
            with contextlib.suppress(Exception):
                profile.flops += count(*args, **kwargs or {}, out_val=result)
        return result


def address_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


class TruncatingToTf32(EagerMode):
    """Cuts products' operands to TF32 as `tl.dot` does. cuBLAS rounds them, which errs less."""

    def __torch_dispatch__(
        self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if operators.uses_tensor_cores(operators.name_of(operator)):
            args = [_truncated(argument) for argument in args]
        return operator(*args, **kwargs or {})


def _truncated(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype == torch.float32 and 0 not in value.stride():
        return (value.view(torch.int32) & _TF32_MASK).view(torch.float32)
    return value
