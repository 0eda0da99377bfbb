"""Speedup over a grid of sizes, for problems that differ in two or more of them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from rl.config.scoring import REWARD_BASELINES
from rl.report.run import ReportedRun
from rl.scoring.outcome import ShapeTiming
from rl.scoring.stored_timings import timings_in

_FEWEST_SHAPES, _MOST_TICKS = 4, 10
_SIZE = re.compile(r"(\w+)=([1-9][0-9]{0,15})")
Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Cell:
    speedup: float
    shapes: int

    @property
    def depth(self) -> int:
        """Of its colour, in percent. The scale is fixed, so that maps can be compared."""
        return round(60 * min(abs(math.log2(self.speedup)), 1))


@dataclass(frozen=True)
class SpeedMap:
    title: str
    baseline: str
    names: tuple[str, ...]
    """Of the sizes that the rows, the columns and, if there is a third, the panels go by."""
    cells: dict[Sizes, Cell]
    rounded: list[str]
    """The sizes that have too many values to show each, and go by the nearest power of two."""

    def ticks(self, axis: int) -> list[int]:
        return sorted({place[axis] for place in self.cells})

    @property
    def panels(self) -> list[Sizes]:
        return sorted({place[2:] for place in self.cells})


def speed_maps(runs: Sequence[ReportedRun]) -> list[SpeedMap]:
    maps: list[SpeedMap] = []
    for run in runs:
        problems = run.episodes.problems.values()
        latest = (timing for each in problems for timing in each.latest_timings)
        best = (
            timing
            for each in problems
            if each.best.correct
            for timing in timings_in(each.best.turn.verdict.details)
        )
        named = run.settings.get("reward.baseline")
        baseline = named if isinstance(named, str) and named in REWARD_BASELINES else "eager"
        of_run = f": {run.name}" * (len(runs) > 1)
        maps += _maps(f"Correct replies when each problem was last timed{of_run}", baseline, latest)
        maps += _maps(f"The best kernels{of_run}", baseline, best)
    return maps


def _maps(title: str, baseline: str, timings: Iterable[ShapeTiming]) -> Iterator[SpeedMap]:
    """One for each set of names that sizes have."""
    families: dict[tuple[str, ...], dict[Sizes, list[float]]] = defaultdict(dict)
    for timing in timings:
        found = [match for each in timing.shape.split(", ") if (match := _SIZE.fullmatch(each))]
        if speedup := timing.speedup(baseline):
            family = families[tuple(match[1] for match in found)]
            family.setdefault(tuple(int(match[2]) for match in found), []).append(speedup)
    for names, shapes in families.items():
        counts = [len(set(values)) for values in zip(*shapes, strict=True)]
        axes = [n for n, count in enumerate(counts) if count > 1][:3]
        if len(axes) < 2 or len(shapes) < _FEWEST_SHAPES:
            continue
        places, rounded = defaultdict(list), [n for n in axes if counts[n] > _MOST_TICKS]
        for sizes, speedups in shapes.items():
            place = tuple(_rounded(sizes[n]) if n in rounded else sizes[n] for n in axes)
            places[place].append(geometric_mean(speedups))
        cells = {place: Cell(geometric_mean(each), len(each)) for place, each in places.items()}
        shown = tuple(names[n] for n in axes)
        yield SpeedMap(title, REWARD_BASELINES[baseline], shown, cells, [names[n] for n in rounded])


def _rounded(size: int) -> int:
    return 1 << round(math.log2(size))
