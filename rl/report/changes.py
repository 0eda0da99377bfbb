"""How much a figure changed in a run, with a 95% interval over problems."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rl.intervals import interval
from rl.report.run import ReportedRun

# The bootstrap's memory grows with its units, so more problems than this are drawn in bundles.
_MOST_UNITS = 500


@dataclass(frozen=True)
class Change:
    value: float
    low: float
    high: float

    def describe(self, form: str) -> str:
        value, low, high = (f"{each:+z{form}}" for each in (self.value, self.low, self.high))
        if form.endswith("%"):
            return f"change {value[:-1]} points ({low[:-1]} to {high[:-1]})"
        return f"change {value} ({low} to {high})"


def span_of(run: ReportedRun, key: str) -> float:
    """How far apart two values of an episode can be. Of a reward, only what was seen is known."""
    return run.episodes.highest_reward - run.episodes.lowest_reward if key == "reward" else 1.0


def paired(moves: Sequence[float], span: float = 1.0) -> Change:
    """From each problem's own change."""
    estimate = _interval([[move / (span or 1.0)] for move in moves], least=-1)
    return Change(*(each * span for each in estimate))


def evaluated(run: ReportedRun, measure: str) -> Change | None:
    """From the first evaluation to the last."""
    if len(run.evaluation_ends) < 2:
        return None
    before, after = (each.problems for each in run.evaluation_ends)
    pairs = [(before.get(task, {}).get(measure), after[task].get(measure)) for task in after]
    moves = [new - old for old, new in pairs if old is not None and new is not None]
    return paired(moves) if moves else None


def between_steps(
    run: ReportedRun, key: str, earlier: Collection[int], later: Collection[int]
) -> Change | None:
    """They may have met other problems. The two intervals are joined as in Newcombe's method."""
    span, floor = span_of(run, key), run.episodes.lowest_reward if key == "reward" else 0.0
    estimates = []
    for steps in (set(earlier), set(later)):
        problems: dict[str, list[float]] = defaultdict(list)
        for each in run.episodes.meetings:
            if each.step in steps:
                problems[each.task] += [(each.mean(key) - floor) / (span or 1.0)] * each.episodes
        if not problems or earlier == later:
            return None
        estimates.append(_interval(list(problems.values()), least=0))
    (old, old_low, old_high), (new, new_low, new_high) = estimates
    down, up = math.hypot(new - new_low, old_high - old), math.hypot(new_high - new, old - old_low)
    return Change((new - old) * span, (new - old - down) * span, (new - old + up) * span)


def _interval(problems: Sequence[Sequence[float]], least: float) -> list[float]:
    count = min(len(problems), _MOST_UNITS)
    bundles = [[value for each in problems[n::count] for value in each] for n in range(count)]
    return interval(bundles, least)
