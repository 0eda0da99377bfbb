"""The range of a value, carried through a problem to keep its steps finite and meaningful."""

from typing import NamedTuple

# An end beyond this grows with the inputs. One within it has been cut off or squashed.
_OPEN = 20.0


class Span(NamedTuple):
    low: float
    high: float

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def open_below(self) -> bool:
        return self.low < -_OPEN

    @property
    def open_above(self) -> bool:
        return self.high > _OPEN

    @property
    def open(self) -> bool:
        return self.open_below or self.open_above

    @property
    def two_sided(self) -> bool:
        return self.open_below and self.open_above

    def times(self, factor: float) -> "Span":
        """`factor` is positive."""
        return Span(self.low * factor, self.high * factor)


def within(size: float) -> Span:
    return Span(-size, size)


# Six standard deviations, at the 200 times by which the Scorer enlarges inputs.
INPUT = within(1200.0)
