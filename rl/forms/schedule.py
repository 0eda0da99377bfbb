"""How a product is cut up and fed: the choices that change its speed, and not its result."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from rl.forms.cards import Card

Form = Literal["plain", "tma", "persistent", "packed"]
_SPLITS = (2, 4, 8, 16, 32, 64)
# More programs than this on each multiprocessor would only add partial results.
_MOST_WAVES = 8


class Shape(NamedTuple):
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Schedule:
    m: int = 64
    n: int = 64
    k: int = 32
    """A program computes an m × n tile of the result, k terms at a time."""
    warps: int = 4
    stages: int = 3
    """How many steps' operands are on their way at once."""
    split: int = 1
    """Programs that share a tile's sum. A second kernel adds their parts."""
    form: Form = "plain"
    """Loads by pointers; by TMA; by TMA, with programs that take tile after tile; or, for
    GPTQ alone, by pointers to weights that stay packed."""

    def __str__(self) -> str:
        tile = f"{self.m}x{self.n}x{self.k}"
        return f"{self.form} {tile} warps={self.warps} stages={self.stages} split={self.split}"


def splits(shape: Shape, schedule: Schedule, card: Card) -> list[int]:
    """Those above 1 that leave each program a step to take."""
    tiles = -(-shape.m // schedule.m) * -(-shape.n // schedule.n)
    most = min(shape.k // schedule.k, _MOST_WAVES * card.multiprocessors // tiles)
    return [split for split in _SPLITS if split <= most]


def addressable(shape: Shape) -> bool:
    """The forms count elements in 32 bits."""
    m, n, k = shape
    return max(m * n, m * k, n * k) < 2**31
