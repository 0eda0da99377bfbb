"""What the person running a job sees: a line for each step, and below them a live one."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from rl.run_folder.phase_clock import PHASES
from rl.terminal import printable, surviving_hang_up

# Seconds without a line, after which a log would look like that of a hung job.
LONGEST_SILENCE = 120.0


class Progress:
    def __init__(self, *, stderr: bool = False) -> None:
        self._console = Console(
            stderr=stderr, highlight=False, markup=False, emoji=False, soft_wrap=True
        )
        self._activity, self._since = "starting", time.monotonic()
        self._last_line = self._since
        self._warnings: Path | None = None

    def keep_warnings(self, path: Path) -> None:
        """Also in a file, with their times, as a long run outlasts its terminal."""
        self._warnings = path

    @contextmanager
    def live(self) -> Iterator[None]:
        """A file or a pipe gets the live line only after a long silence."""
        if self._console.is_terminal:
            with Live(console=self._console, get_renderable=self._status, transient=True):
                yield
            return
        ended = threading.Event()
        threading.Thread(target=self._break_silences, args=[ended], daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def doing(self, activity: str) -> None:
        self._activity, self._since = activity, time.monotonic()

    def say(self, line: str) -> None:
        self._last_line = time.monotonic()
        with surviving_hang_up():
            self._console.print(printable(line))

    def warn(self, line: str) -> None:
        with surviving_hang_up():
            self._console.print(f"warning: {printable(line)}", style="yellow")
        if self._warnings:
            # The warning may be that the disk is full.
            with suppress(OSError), self._warnings.open("a", errors="backslashreplace") as file:
                file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S %z')} {printable(line)}\n")

    def step(self, metrics: Mapping[str, Any], total_steps: int) -> None:
        def show(key: str, form: str) -> str:
            return "-" if metrics[key] is None else format(metrics[key], form)

        phases = " ".join(f"{phase} {metrics[f'time/{phase}']:.1f}" for phase in PHASES)
        timed = metrics["kernels/speedup_geomean"] is not None
        flat, cut_off = metrics["reward/all_equal"], metrics["replies/cut_off_share"] or 0
        columns = [
            f"step {metrics['step']:>{len(str(total_steps))}}/{total_steps}",
            f"reward {show('reward/mean', '.3f')}",
            f"correct {show('kernels/correct_rate', '.0%'):>4}",
            *([f"speedup {show('kernels/speedup_geomean', '.2f')}x"] if timed else []),
            f"grad {show('grad_norm', '.2g')}",
            f"{metrics['time/step']:.1f} s ({phases})",
            *(["all rewards equal"] if flat else []),
            *(
                [f"{cut_off:.0%} cut off at generator.max_new_tokens"]
                if flat and cut_off > 0.5
                else []
            ),
        ]
        line = "  ".join(columns)
        if self._console.is_terminal and len(line) > self._console.width:
            line = line.replace(f" ({phases})", f"\n    {phases}")
        self.say(line)

    def _break_silences(self, ended: threading.Event) -> None:
        while not ended.wait(LONGEST_SILENCE / 10):
            if time.monotonic() - self._last_line >= LONGEST_SILENCE:
                self.say(f"  (under way: {self._status().plain})")

    def _status(self) -> Text:
        return Text(f"{self._activity} ... {time.monotonic() - self._since:.0f} s", style="dim")
