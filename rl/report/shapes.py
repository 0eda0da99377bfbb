"""The speedup of each problem's best kernel at each of its shapes."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rl.config.scoring import BASELINES
from rl.report.run import ReportedRun
from rl.scoring.stored_timings import timings_in


@dataclass(frozen=True)
class Column:
    run: str
    baseline: str
    speedups: dict[tuple[str, str], float]
    """By problem and shape."""

    @property
    def tally(self) -> Counter[str]:
        return Counter(map(side_of, self.speedups.values()))


@dataclass(frozen=True)
class ShapeChart:
    columns: list[Column]
    rows: list[tuple[str, str]]
    doublings: int
    """The axis reaches this far to each side of 1×, so half the speed is as long as twice."""

    def length(self, speedup: float) -> float:
        """As a percentage of the whole axis."""
        return round(50 * abs(math.log2(speedup)) / self.doublings, 2)


def side_of(speedup: float) -> str:
    return "faster" if speedup > 1 else "slower" if speedup < 1 else "level"


def shape_chart(runs: Sequence[ReportedRun]) -> ShapeChart | None:
    """The slowest rows come first, so that a loss is never below the fold."""
    columns = [column for run in runs for column in _columns(run) if column.speedups]
    if not columns:
        return None
    worst: dict[tuple[str, str], float] = {}
    for column in columns:
        if column.baseline == "eager":
            for row, speedup in column.speedups.items():
                worst[row] = min(speedup, worst.get(row, math.inf))
    reach = max(abs(math.log2(value)) for column in columns for value in column.speedups.values())
    return ShapeChart(columns, sorted(worst, key=worst.__getitem__), max(1, math.ceil(reach)))


def _columns(run: ReportedRun) -> list[Column]:
    columns = [Column(run.name, baseline, {}) for baseline in BASELINES]
    unreadable = 0
    for task, problem in run.episodes.problems.items():
        verdict = problem.best.turn.verdict
        timings = timings_in(verdict.details) if problem.best.correct else []
        unreadable += bool(verdict.speedup and not timings)
        for timing in timings:
            for column in columns:
                if speedup := timing.speedup(column.baseline):
                    column.speedups[task, timing.shape] = speedup
    if unreadable:
        run.notes.append(f"Best kernels with a speedup but no timings by shape: {unreadable}.")
    return columns
