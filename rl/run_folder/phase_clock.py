"""Splits a step's time into its phases."""

import time
from collections.abc import Callable

PHASES = ("generate", "score", "reference", "train", "sync")


class PhaseClock:
    """One phase runs at a time, so the phases add up to the step."""

    def __init__(self, on_phase: Callable[[str], None]) -> None:
        self._on_phase = on_phase
        self._seconds = dict.fromkeys(PHASES, 0.0)
        self._running: tuple[str, float] | None = None

    def enter(self, phase: str) -> None:
        if self._running and self._running[0] == phase:
            return
        self._stop()
        self._running = phase, time.perf_counter()
        self._on_phase(phase)

    def finish_step(self) -> dict[str, float]:
        self._stop()
        seconds, self._seconds = self._seconds, dict.fromkeys(PHASES, 0.0)
        return {"step": sum(seconds.values()), **seconds}

    def _stop(self) -> None:
        if self._running:
            phase, since = self._running
            self._seconds[phase] += time.perf_counter() - since
            self._running = None
