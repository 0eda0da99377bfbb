"""The tests in a reference that random numbers never meet, such as a mask's `== 0`.

A kernel that leaves such a branch out is right on every other input.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from rl.scoring import operators
from rl.scoring.tensors import tensors_in
from rl.scoring.verifier.profile import EagerMode, address_of

_OF_ZERO = frozenset(
    {"logical_not", "logical_and", "logical_or", "logical_xor", "any", "all"}
    | {"nonzero", "count_nonzero"}
)
_NOT_FINITE = {"isnan": [math.nan], "isposinf": [math.inf], "isneginf": [-math.inf]}
_NOT_FINITE |= {"isinf": [math.inf, -math.inf], "nan_to_num": [math.nan, math.inf, -math.inf]}
# The inputs that are scaled by 200 cross any nearer bound.
_FAR = 100


class Branches(EagerMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.values: set[float] = set()
        """Those that take the other branch."""
        self.places: set[int] = set()
        """Of the inputs that reach such a test."""
        self._sources: dict[int, set[int]] = {}
        for place, tensor in enumerate(inputs):
            self._sources.setdefault(address_of(tensor), set()).add(place)

    def __torch_dispatch__(
        self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = operator(*args, **kwargs or {}), operators.name_of(operator)
        # No value comes through a product as it went in.
        operands = [] if operators.uses_tensor_cores(name) else tensors_in(args)
        floating = [address_of(each) for each in operands if each.is_floating_point()]
        sources = {place for each in floating for place in self._sources.get(each, ())}
        if sources and (values := _meeting(name.rstrip("_"), args, result)):
            self.values.update(values)
            self.places |= sources
        self._sources |= dict.fromkeys(map(address_of, tensors_in(result)), sources)
        return result


def _meeting(name: str, args: Sequence[Any], result: Any) -> list[float]:
    """With 1 beside 0, as a mask is often turned round before it is tested."""
    numbers = [float(each) for each in args[1:2] if isinstance(each, int | float)]
    if name in ("eq", "ne"):
        return [math.nan] if args[0] is args[1] else [0.0, 1.0, *numbers]
    if name in _OF_ZERO or (name == "_to_copy" and result.dtype == torch.bool):
        return [0.0, 1.0]
    if name in ("gt", "ge", "lt", "le"):
        return [2 * each for each in numbers if abs(each) > _FAR]
    return _NOT_FINITE.get(name, [])
