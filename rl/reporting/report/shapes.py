"""The speedup of each problem's best kernel at each of its shapes."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from rl.reporting.episodes import VerdictRecord
from rl.reporting.report.run import Run
from rl.reporting.stored_lines import LARGEST
from rl.scoring.outcome import ShapeTiming

BASELINES = {"eager": "eager PyTorch", "compiled": "torch.compile"}
_TIMINGS = TypeAdapter(list[ShapeTiming])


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


def timings_of(verdict: VerdictRecord) -> list[ShapeTiming]:
    """Empty unless they are the kernel Scorer's: another task may use the key as it likes."""
    try:
        timings = _TIMINGS.validate_python(verdict.details.get("timings", []))
    except ValidationError:
        return []
    durations = (each for t in timings for each in (t.candidate, t.eager, t.compiled) if each)
    sound = all(
        1 / LARGEST < each.seconds < LARGEST
        and 0 < each.samples < LARGEST
        and 0 <= each.spread < LARGEST
        for each in durations
    )
    return timings if sound else []


def shape_chart(runs: Sequence[Run]) -> ShapeChart | None:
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


def _columns(run: Run) -> list[Column]:
    eager, compiled = (Column(run.name, baseline, {}) for baseline in BASELINES)
    unreadable = 0
    for task, problem in run.episodes.problems.items():
        verdict = problem.best.turn.verdict
        timings = timings_of(verdict) if problem.best.correct else []
        unreadable += bool(verdict.speedup and not timings)
        for timing in timings:
            eager.speedups[task, timing.shape] = timing.speedup("eager")
            if timing.compiled:
                compiled.speedups[task, timing.shape] = timing.speedup("compiled")
    if unreadable:
        run.notes.append(f"Best kernels with a speedup but no timings by shape: {unreadable}.")
    return [eager, compiled]
