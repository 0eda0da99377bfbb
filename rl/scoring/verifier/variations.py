"""Inputs beyond a problem's usual ones, on which shortcuts and unstable formulas go wrong.

Rows and columns are treated alike and zero stays zero, so that a symmetric or triangular input
keeps its structure.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor


@dataclass(frozen=True)
class Variation:
    description: str
    """Completes "On …", in feedback."""
    change: Callable[[Tensor], Tensor] | None = None
    first_only: bool = False
    """Leave the other inputs alone: they may be variances, probabilities or scales."""
    places: frozenset[int] | None = None
    """Of the input tensors to change, if not all."""
    slack: float = 1.0
    """Scales the tolerance's floor: rounding a large exponent costs more than a small one."""
    exact: bool = False
    any_finite: bool = False
    """Any finite output passes: at such a scale, rounding may decide between near ties."""
    extreme: bool = False
    """An overflow shows on it, even where rounding decides the values, as under a sine."""

    @property
    def finite_only(self) -> "Variation":
        return replace(self, any_finite=True)


USUAL = Variation("the problem's usual inputs")


def _scrambled(tensor: Tensor) -> Tensor:
    """As good as random, but the same for equal values."""
    return torch.sin(tensor.float() * 12345.678)


def _signed(tensor: Tensor) -> Tensor:
    return torch.where(_scrambled(tensor) < 0, -tensor, tensor)


def _with_tall_edges(tensor: Tensor) -> Tensor:
    """Their signs take turns, so that each end is the maximum of some rows and the minimum of
    others. Left to chance, a few rows would often not show a missing end."""
    dimensions = range(max(tensor.dim() - 2, 0), tensor.dim())
    factors = torch.ones(tensor.shape[dimensions.start :], device=tensor.device)
    for dimension in range(factors.dim() if tensor.numel() else 0):
        for end, sign in ((0, 12), (-1, -12)):
            edge = factors.select(dimension, end).mul_(sign)
            if edge.dim():
                edge[1::2].neg_()
    # At least the typical size, or a small value would still not stand out.
    tall = (tensor.abs() + (tensor != 0) * tensor.abs().mean() / 2) * factors.to(tensor.dtype)
    return torch.where(factors == 1, _signed(tensor), tall)


def _tied(tensor: Tensor) -> Tensor:
    return _signed(tensor).sign() * tensor.abs().max() * (tensor.abs() > tensor.abs().mean())


def _uneven(tensor: Tensor) -> Tensor:
    for dimension, size in enumerate(tensor.shape):
        shape = [size if at == dimension else 1 for at in range(tensor.dim())]
        level = tensor.new_empty(shape).uniform_(-1, 1).exp_()
        trend = torch.linspace(1, float(torch.randn(())), size, device=tensor.device).view(shape)
        tensor = tensor * (level * trend).to(tensor.dtype)
    return tensor


def _with_fallback(
    text: str, change: Callable[[Tensor], Tensor], slack: float = 1
) -> list[Variation]:
    return [
        Variation(f"inputs {text}", change, slack=slack),
        Variation(f"a first input {text}", change, first_only=True, slack=slack),
    ]


def _scaled(factor: float, slack: float = 1) -> list[Variation]:
    def change(tensor: Tensor) -> Tensor:
        return _signed(tensor) * factor

    return _with_fallback(f"of both signs, scaled by {factor:g}", change, slack)


def _unsigned(factor: float, slack: float = 1) -> list[Variation]:
    return _with_fallback(f"scaled by {factor:g}", lambda tensor: tensor * factor, slack)


def _extreme(family: list[Variation]) -> list[Variation]:
    return [replace(each, extreme=True) for each in family]


def _far_from_zero(sign: int, name: str) -> list[Variation]:
    def change(tensor: Tensor) -> Tensor:
        return sign * 200 * (tensor.abs() + (tensor != 0))

    return _extreme(_with_fallback(f"with only large {name} values", change, 16))


def _binary(density: float) -> Variation:
    def change(tensor: Tensor) -> Tensor:
        return (torch.rand_like(tensor, dtype=torch.float32) < density).to(tensor.dtype)

    return Variation("inputs of zeros and ones, which leave nothing to round", change, exact=True)


def planted(values: Sequence[float], places: Collection[int]) -> list[Variation]:
    """Ever fewer of them, as a row that is all masked may leave the reference without a result."""

    def change(share: float, whole_row: bool, tensor: Tensor) -> Tensor:
        lots = (_scrambled(tensor).abs() * 1000).frac() * len(values) / share
        for at, value in enumerate(torch.tensor(values, dtype=torch.float64).to(tensor)):
            tensor = torch.where((lots.floor() == at) & (tensor != 0), value, tensor)
        if whole_row and tensor.dim() > 1 and tensor.numel() > tensor.shape[-1]:
            tensor[(0,) * (tensor.dim() - 1)] = 0
        return tensor

    text = f"inputs with many values of exactly {' or '.join(f'{each:g}' for each in values)}"
    ways = [(1 / n, False) for n in (2, 8, 32)]
    if 0 in values:
        ways.insert(0, (1 / 2, True))  # A guard against 0 / 0 needs a whole row of them.
    return [Variation(text, partial(change, *way), places=frozenset(places)) for way in ways]


# From each family the first is used on which the reference stays finite and sure of its result.
SIGNED = _with_fallback("of both signs", _signed)
NEGATIVE = _with_fallback("with only negative values", lambda tensor: -tensor.abs())
LARGE = [*_extreme(_scaled(200, 16) + _unsigned(200, 16)), *_scaled(12, 4), *_scaled(3, 2)]
# A softmax whose maximum has seen a padding of zeros is right until a whole row underflows.
FAR_NEGATIVE, FAR_POSITIVE = _far_from_zero(-1, "negative"), _far_from_zero(1, "positive")
SMALL = [*_scaled(0.001), *_unsigned(0.001)]
# A maximum that leaves out the end of a row is otherwise almost always right.
EDGES = _with_fallback("whose first and last rows and columns stand out", _with_tall_edges, 16)
# TF32 has the digits of float16, and a long sum averages rounding away. Range still tells.
BEYOND_FLOAT16 = [
    Variation(
        "a first input beyond the range of float16",
        lambda tensor: tensor * 2.0**18,
        first_only=True,
        any_finite=True,
    )
]
# The last resorts, where a constant would pass all else.
# A mean over many like values is always the same. This breaks an input's symmetry.
UNEVEN = _with_fallback("whose level changes along each dimension", _uneven, 4)
# Each layer of a deep network may shrink what it is given, until only its biases show.
HUGE = [*_scaled(2.0**24, 4), *_scaled(2.0**12, 4)]
# A long sum averages TF32's rounding away, and its floor then hides the little that inputs move.
FINE = _scaled(12, 0.1)
TIED = _with_fallback("with many equal values", _tied)
BINARY = [_binary(0.5**power) for power in range(1, 7)]
