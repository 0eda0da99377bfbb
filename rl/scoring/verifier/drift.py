"""Errors that no single element shows, but that all of them show together."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rl.scoring.tensors import even_sample

# An even sample of this many elements decides as well as all of them would.
_SAMPLE = 1 << 16
_STANDARD_ERRORS = 6
# Of fewer rounding errors, the mean may be near the largest.
_MANY = 256


@dataclass(frozen=True)
class Steady:
    """Rounding errs to both sides. A factor or a shift that all elements share is a mistake."""

    values: Tensor  # [sample]
    weights: Tensor  # [2, sample]: an error's product with them is its factor and its shift
    limits: Tensor  # [2]
    most_scatter: float
    """Of the errors' mean size, which shows one that is steady but for its sign."""

    @classmethod
    def around(cls, values: Tensor, own: Tensor, size: Tensor, floor: float) -> "Steady":
        """`size` is what an element's error is relative to: infinite where it may be anything."""
        values, size = _sample(values).nan_to_num(0, 0, 0), _sample(size)
        shares = torch.stack([values / size, size.isfinite().double()])
        weights = shares / size / shares.square().sum(1, keepdim=True).clamp(min=1e-30)
        errors = weights * (_sample(own) - values).nan_to_num(0, 0, 0)
        limits = floor + 2 * errors.sum(1).abs() + 4 * errors.norm(dim=1)
        scatter = floor / 2 + 3 * float(errors[1].abs().sum())
        return cls(values, weights, limits, scatter if len(values) >= _MANY else math.inf)

    def widened(self, moved: Tensor) -> "Steady":
        """By how far each element moves when the inputs are rounded."""
        return replace(self, limits=self.limits + 2 * (self.weights * _sample(moved)).norm(dim=1))

    def complaint(self, output: Tensor) -> str | None:
        errors = (_sample(output) - self.values).nan_to_num(0, 0, 0)
        found = self.weights @ errors
        (factor, shift), (most_factor, most_shift) = found.tolist(), self.limits.tolist()
        if abs(factor) > most_factor:
            side = "large" if factor > 0 else "small"
            return f"the values are {abs(factor):.1%} too {side} throughout, beyond any rounding."
        if abs(shift) > most_shift:
            side = "high" if shift > 0 else "low"
            return f"the values are too {side} throughout, beyond any rounding."
        if self.weights[1] @ errors.abs() > self.most_scatter:
            return "the values are too far off throughout, to both sides, beyond any rounding."
        return None


@dataclass(frozen=True)
class SameMean:
    """Where rounding decides each value, as under a sine, it still does not move their mean.
    An overflow that a later step turns into a number does."""

    values: Tensor  # [sample]
    limit: float

    @classmethod
    def around(cls, values: Tensor, own: Tensor, floor: float) -> "SameMean":
        values = _sample(values)
        bias = (_sample(own) - values).nan_to_num(0, 0, 0).mean().abs()
        return cls(values, float(floor * values.nan_to_num(0, 0, 0).abs().mean() + 2 * bias))

    def complaint(self, output: Tensor) -> str | None:
        errors = (_sample(output) - self.values).nan_to_num(0, 0, 0)
        # Equal inputs err alike, and count as one draw.
        distinct, counts = errors.unique(return_counts=True)
        chance = float((distinct * counts).norm()) / len(errors)
        if abs(shift := float(errors.mean())) <= self.limit + _STANDARD_ERRORS * chance:
            return None
        mean = float(self.values.nan_to_num(0, 0, 0).mean())
        return (
            f"its mean is {mean + shift:.4g}, and should be about {mean:.4g}. Look for an overflow "
            "that a later step turns into a number."
        )


def _sample(tensor: Tensor) -> Tensor:
    return even_sample(tensor, _SAMPLE).double()
