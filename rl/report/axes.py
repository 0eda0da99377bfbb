"""An axis with round ticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[float, ...]

    def share(self, value: float) -> float:
        """0 at the low end and 1 at the high end."""
        return (value - self.low) / (self.high - self.low)


def value_axis(values: Sequence[float]) -> Axis:
    """It includes 0, so that noise is not drawn as large as a trend."""
    low, high = min(0.0, *values), max(0.0, *values)
    if high - low < 1e-100:
        low, high = 0.0, 1.0
    gap = _round_up((high - low) / 5)
    first, last = math.floor(low / gap + 1e-9), math.ceil(high / gap - 1e-9)
    return Axis(first * gap, last * gap, tuple(n * gap for n in range(first, last + 1)))


def step_axis(steps: Sequence[float]) -> Axis:
    """Half a step wider than the steps, which leaves room for a column at each."""
    low, high = min(steps), max(steps)
    gap = _round_up(max((high - low) / 6, 1))
    ticks = tuple(n * gap for n in range(math.ceil(low / gap), math.floor(high / gap) + 1))
    return Axis(low - 0.5, high + 0.5, ticks)


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= value * (1 - 1e-9))
