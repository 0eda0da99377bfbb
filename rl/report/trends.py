"""Whether a figure clearly rose or fell in a run. A step's problems are the samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean, variance

from rl.report.digest import Meeting

# Several stretches are tried, and some have few groups, so the usual 2 would be met by chance.
_STANDARD_ERRORS = 4.0
_LEAST_GROUPS = 4


@dataclass(frozen=True)
class Stretch:
    """The groups of neighbouring steps."""

    meetings: Sequence[Meeting]

    def mean(self, key: str) -> float:
        total = sum(each.sums.get(key, 0.0) for each in self.meetings)
        return total / sum(each.episodes for each in self.meetings)

    def error(self, key: str) -> float:
        return math.sqrt(variance(each.mean(key) for each in self.meetings) / len(self.meetings))

    @property
    def first(self) -> int:
        return self.meetings[0].step

    def __str__(self) -> str:
        last = self.meetings[-1].step
        return f"steps {self.first}–{last}" if last > self.first else f"step {last}"


class Trends:
    def __init__(self, meetings: Sequence[Meeting], first_comparable_step: int) -> None:
        """Needs at least one meeting."""
        self.whole = Stretch(meetings)
        steps = [list(own) for _, own in groupby(meetings, lambda each: each.step)]
        self.late = _joined(steps[-math.ceil(len(steps) / 3) :])
        steps = [own for own in steps if own[0].step >= first_comparable_step]
        third = math.ceil(len(steps) / 3)
        self._end, earlier = _joined(steps[-third:]), steps[:-third]
        # A change may be over within a few steps, or take the whole run.
        few = math.ceil(_LEAST_GROUPS / fmean(map(len, steps))) if steps else 1
        tenth = max(few, math.ceil(len(steps) / 10))
        self._starts = [_joined(earlier[:count]) for count in (third, tenth, few)]
        self._middles = [_joined(earlier[n : n + tenth]) for n in range(tenth, len(earlier), tenth)]

    def rise(self, key: str, errors: float = _STANDARD_ERRORS) -> tuple[Stretch, Stretch] | None:
        """From the start to the end."""
        return self._clearest(key, self._starts, 1, errors)

    def fall(self, key: str) -> tuple[Stretch, Stretch] | None:
        """From any time to the end, since a run may learn before it breaks down."""
        return self._clearest(key, self._starts + self._middles, -1, _STANDARD_ERRORS)

    def _clearest(
        self, key: str, earlier: Sequence[Stretch], sign: int, errors: float
    ) -> tuple[Stretch, Stretch] | None:
        end = self._end

        def distance(start: Stretch) -> float:
            return sign * (end.mean(key) - start.mean(key))

        def is_clear(start: Stretch) -> bool:
            if min(len(start.meetings), len(end.meetings)) < _LEAST_GROUPS:
                return False
            # A few groups may agree by chance, so they count as no steadier than the last ones.
            borrowed = end.error(key) * math.sqrt(len(end.meetings) / len(start.meetings))
            error = math.hypot(max(start.error(key), borrowed), end.error(key))
            return distance(start) > errors * error + 1e-9

        clear = list(filter(is_clear, earlier))
        return (max(clear, key=distance), end) if clear else None


def _joined(steps: Sequence[Sequence[Meeting]]) -> Stretch:
    return Stretch([meeting for step in steps for meeting in step])
