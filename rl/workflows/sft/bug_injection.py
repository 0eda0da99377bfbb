"""Makes one mistake in a worked solution, of the kinds that a small model makes."""

import re
from collections.abc import Mapping
from random import Random

from rl.seeds import derive_seed


def inject_bugs(solutions: Mapping[str, str], share: float, seed: int) -> dict[str, str]:
    """A share of the solutions, each with one line lost or changed."""
    draw = Random(derive_seed(seed, "spoil"))
    buggy = {}
    for id in draw.sample(list(solutions), round(share * len(solutions))):
        lines, other = solutions[id].split("\n"), draw.choice(list(solutions.values())).split("\n")
        mistake = draw.choice((_lose_step, _stray_step, _lose_line, _lose_argument, _wrong_shape))
        place, instead = mistake(lines, other, draw)
        lines[place : place + 1] = instead
        buggy[id] = "\n".join(lines)
    return buggy


_Change = tuple[int, list[str]]


def _lose_step(lines: list[str], other: list[str], draw: Random) -> _Change:
    return draw.choice(_steps(lines)), []


def _stray_step(lines: list[str], other: list[str], draw: Random) -> _Change:
    return draw.choice(_steps(lines)), [other[draw.choice(_steps(other))]]


def _lose_line(lines: list[str], other: list[str], draw: Random) -> _Change:
    return draw.choice([place for place, line in enumerate(lines) if " = " in line]), []


def _lose_argument(lines: list[str], other: list[str], draw: Random) -> _Change:
    """Of the kernel's signature or of its launch."""
    place = draw.choice((_first(lines, "tl.constexpr"), _first(lines, ".contiguous()")))
    parts = lines[place].split(", ")
    del parts[draw.randrange(1, max(len(parts) - 1, 2))]
    return place, [", ".join(parts)]


def _wrong_shape(lines: list[str], other: list[str], draw: Random) -> _Change:
    place = _first(lines, "empty")
    swapped = re.sub(
        r"\.shape(\[:-1\])?(?!\[)", lambda s: ".shape" + "[:-1]" * (not s[1]), lines[place]
    )
    return place, [swapped]


def _steps(lines: list[str]) -> range:
    """From after the kernel's first load to its store."""
    return range(_first(lines, "tl.load") + 1, _first(lines, "tl.store") + 1)


def _first(lines: list[str], word: str) -> int:
    return next(place for place, line in enumerate(lines) if word in line)
