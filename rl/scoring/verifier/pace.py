"""Whether a GPU is ours alone and still runs as it did, told by its time for fixed pieces of work.

Heat, a power cap or another tenant slow a GPU down. A kernel that is timed at one pace and a
baseline that was timed at another would give a speedup that neither has earned.
"""

import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import replace

from rl.scoring.outcome import Duration, ShapeTiming, Spoiled

TOLERANCE = 0.05
_TRUSTED_SECONDS = 1.0
_ATTEMPTS = 3
# A time that holds a turn of another program's on the GPU is longer than this.
_SHORTER_THAN_A_TURN = 2.5e-4
# Timing a slower call again could run an honest submission into its time limit.
_LONGEST_TO_REPEAT = 0.1
# A nominal quick host's time for a sample of `host_slowness`, and the most that another is excused.
_HOST_SECONDS, _MOST_SLOWNESS = 1.5e-4, 3.0
_HOST_SAMPLES = 5


class SpoiledBaseline(Exception):
    """Its time is neither used nor kept."""

    def __init__(self, cause: Spoiled) -> None:
        self.cause = cause


class Pace:
    def __init__(self, measure: Callable[[], float], crowded: Callable[[], bool]) -> None:
        self._measure = measure
        self._crowded = crowded
        self._known: list[float] = []
        """Each pace that the GPU has held, the present one first."""
        self._measured_at = -_TRUSTED_SECONDS
        self._attempts = _ATTEMPTS

    def at_one_pace(self, timing: Callable[[float], ShapeTiming]) -> ShapeTiming:
        """Calls `timing` with the pace, and again while the GPU spoils what it returns."""
        pace = self._present(again=False)
        for attempt in range(self._attempts):
            result = timing(pace)
            if result.spoiled != "crowded" and self._disturbed(result.candidate):
                result = replace(result, spoiled="crowded")
            before, pace = pace, self._present(again=attempt > 0)
            if not result.spoiled and pace != before:
                result = replace(result, spoiled="drifting")
            if result.spoiled in (None, "belied") or result.candidate.seconds > _LONGEST_TO_REPEAT:
                break
        # A program that has outlasted every attempt is likely to stay.
        self._attempts = 1 if result.spoiled == "crowded" else _ATTEMPTS
        return result

    def alone(self, time_baseline: Callable[[], Duration | None]) -> Duration | None:
        """Call within `at_one_pace`. Raises rather than return a time that may be spoiled."""
        before, duration = self._known[0], time_baseline()
        if duration and self._disturbed(duration):
            raise SpoiledBaseline("crowded")
        if duration and self._present(again=True) != before:
            raise SpoiledBaseline("drifting")
        return duration

    def _disturbed(self, duration: Duration) -> bool:
        return duration.seconds >= _SHORTER_THAN_A_TURN and self._crowded()

    def _present(self, again: bool) -> float:
        if again or time.monotonic() - self._measured_at >= _TRUSTED_SECONDS:
            seconds = self._measure()
            if self._known and not same_pace(seconds, self._known[0]):
                seconds = self._measure()  # Once may be a process that was starting.
            pace = next((known for known in self._known if same_pace(seconds, known)), seconds)
            self._known = [pace, *(known for known in self._known if known != pace)]
            self._measured_at = time.monotonic()
        return self._known[0]


def host_slowness() -> float:
    """How many times as long Python takes here, just now, as on a quick host. The submission is
    frozen meanwhile, so it has no say. The median, so that one interruption excuses nothing, and
    one quick moment costs an honest kernel nothing."""
    samples = timeit.repeat(_host_work, number=1, repeat=_HOST_SAMPLES)
    return min(max(statistics.median(samples) / _HOST_SECONDS, 1.0), _MOST_SLOWNESS)


def _host_work() -> int:
    return sum(len(str(number)) for number in range(0, 5000, 2))


def same_pace(seconds: float, pace: float) -> bool:
    return abs(seconds / pace - 1) <= TOLERANCE
