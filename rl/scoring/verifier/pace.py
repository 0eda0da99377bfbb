"""Whether a GPU still runs as it did, told by its time for a fixed piece of work.

Heat, a power cap or another tenant slow a GPU down. A kernel that is timed at one pace and a
baseline that was timed at another would give a speedup that neither has earned.
"""

import time
from collections.abc import Callable
from typing import TypeVar

from rl.scoring.sandbox.children import Drift

TOLERANCE = 0.05
_TRUSTED_SECONDS = 1.0
_ATTEMPTS = 3
_Result = TypeVar("_Result")


class Pace:
    def __init__(self, measure: Callable[[], float]) -> None:
        self._measure = measure
        self._known: list[float] = []
        """Each pace that the GPU has held, the present one first."""
        self._measured_at = -_TRUSTED_SECONDS

    def at_one_pace(self, timing: Callable[[float], _Result]) -> _Result:
        """Calls `timing` with the pace, and again if that has changed by the time it returns."""
        paces = [self._present(again=False)]
        for attempt in range(_ATTEMPTS):
            result = timing(paces[-1])
            paces.append(self._present(again=attempt > 0))
            if paces[-1] == paces[-2]:
                return result
        times = ", ".join(f"{pace * 1e6:.0f}" for pace in paces)
        raise Drift(f"the GPU's timing drifts: the same work took {times} µs.")

    def _present(self, again: bool) -> float:
        if again or time.monotonic() - self._measured_at >= _TRUSTED_SECONDS:
            seconds = self._measure()
            if self._known and not same_pace(seconds, self._known[0]):
                seconds = self._measure()  # Once may be a process that was starting.
            pace = next((known for known in self._known if same_pace(seconds, known)), seconds)
            self._known = [pace, *(known for known in self._known if known != pace)]
            self._measured_at = time.monotonic()
        return self._known[0]


def same_pace(seconds: float, pace: float) -> bool:
    return abs(seconds / pace - 1) <= TOLERANCE
