"""Sees where the reference asks for a layout. Any other is only PyTorch's choice."""

import re
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode

from rl.scoring.tensors import tensors_in

# These lay their result out anew, and another layout is a fair way to speed them up.
_PRODUCT = re.compile("conv|linear|matmul|mm(?![a-z])|dot|inner|einsum|attention")
# These take only a type or a shape from their other tensor.
_LIKE_ANOTHER = re.compile(r"to|\w+_as_?")


class LayingOut(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._copies: WeakKeyDictionary[UntypedStorage, torch.memory_format] = WeakKeyDictionary()
        self._as_they_were: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs := kwargs or {}))
        if not (isinstance(result, Tensor) and _is_dense(result)):
            return result
        given = tensors_in([args, kwargs])
        usual = torch.contiguous_format if op is Tensor.contiguous else None
        layout = kwargs.get("memory_format", usual)
        if layout in (None, torch.preserve_format):
            layout = self._inherited(op.__name__, given, result)
        elif any(result is x for x in given) and result.is_contiguous(memory_format=layout):
            result = result.view_as(result)  # Its argument may be a result too, and is left free.
            self._as_they_were[id(result)] = result
            return result
        if layout and result.is_contiguous(memory_format=layout):
            self._copies[result.untyped_storage()] = layout
        return result

    def strides_of(self, outputs: Sequence[Tensor]) -> dict[int, tuple[int, ...]]:
        """By their places, of those that lie as it asked."""
        return {
            index: output.stride()
            for index, output in enumerate(outputs)
            if self._copied_to(output) or id(output) in self._as_they_were
        }

    def _inherited(
        self, op: str, given: list[Tensor], result: Tensor
    ) -> torch.memory_format | None:
        """A copy could as well be made last, so it cannot be left out for coming earlier."""
        if _PRODUCT.search(op):
            return None
        for each in given[:1] if _LIKE_ANOTHER.fullmatch(op) else given:
            if (layout := self._copied_to(each)) and each.shape == result.shape:
                return layout
        return None

    def _copied_to(self, tensor: Tensor) -> torch.memory_format | None:
        layout = _is_dense(tensor) and self._copies.get(tensor.untyped_storage())
        return layout if layout and tensor.is_contiguous(memory_format=layout) else None


def _is_dense(tensor: Tensor) -> bool:
    return torch._C._has_storage(tensor) and not tensor.is_nested
