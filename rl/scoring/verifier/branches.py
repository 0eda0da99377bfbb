"""The tests in a reference that random numbers never meet, such as a mask's `== 0`.

A kernel that leaves such a branch out is right on every other input.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from rl.scoring import operators
from rl.scoring.tensors import tensors_in
from rl.scoring.verifier.profile import EagerMode, address_of

_Values = tuple[float, ...]
# With 1 beside 0, as a mask is often turned round before it is tested.
_MASK = (0.0, 1.0)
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
        self.untaken: dict[_Values, set[int]] = defaultdict(set)
        """Values that meet a test, with the places of the inputs that reach it. Those of one test
        stay apart from another's, which a NaN would hide."""
        self._sources: dict[int, set[int]] = {}
        for place, tensor in enumerate(inputs):
            self._sources.setdefault(address_of(tensor), set()).add(place)
        self._as_given = set(self._sources)

    def __torch_dispatch__(
        self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = operator(*args, **kwargs or {}), operators.name_of(operator).rstrip("_")
        if operators.is_view(operator):
            return result
        # No value comes through a product as it went in.
        operands = [] if operators.uses_tensor_cores(name) else tensors_in(args)
        floating = [address_of(each) for each in operands if each.is_floating_point()]
        sources = {place for each in floating for place in self._sources.get(each, ())}
        of_an_input = bool(self._as_given.intersection(floating))
        for values in self._meeting(name, args, result, of_an_input) if sources else ():
            self.untaken[values] |= sources
        made = set(map(address_of, tensors_in(result)))
        self._sources |= dict.fromkeys(made, sources)
        # `isfinite` tests the absolute value.
        keeps = of_an_input and name == "abs"
        self._as_given = self._as_given | made if keeps else self._as_given - made
        return result

    def _meeting(
        self, name: str, args: Sequence[Any], result: Any, of_an_input: bool
    ) -> list[_Values]:
        if name in ("eq", "ne"):
            numbers = [math.nan] if args[0] is args[1] else self._constant(args[1])
            return _equal_to(numbers, of_an_input)
        if name in _NOT_FINITE:
            return _equal_to(_NOT_FINITE[name], of_an_input)
        if name in _OF_ZERO or (name == "_to_copy" and result.dtype == torch.bool):
            return [_MASK]
        if name in ("gt", "ge", "lt", "le"):
            return _around(self._constant(args[1]), of_an_input)
        if name in ("sign", "sgn", "heaviside"):
            return _around([0.0], of_an_input)
        return []

    def _constant(self, operand: Any) -> list[float]:
        if isinstance(operand, Tensor):
            fixed = not (operand.dim() or self._sources.get(address_of(operand)))
            operand = operand.item() if fixed else None
        return [float(operand)] if isinstance(operand, int | float) else []


def _equal_to(numbers: list[float], of_an_input: bool) -> list[_Values]:
    """Later on, a test for NaN or infinity guards against 0 / 0, and not against such inputs."""
    met = [x for x in numbers if of_an_input or math.isfinite(x)]
    return [_MASK, *((x,) for x in met if x not in _MASK)]


def _around(bounds: list[float], of_an_input: bool) -> list[_Values]:
    """After any arithmetic, rounding decides the side of the bound itself."""
    on = bounds if of_an_input else []
    beyond = [2 * x for x in bounds if _FAR < abs(x) < math.inf]
    return [(x,) for x in on + beyond]
