"""Keeps the best verified kernel of each problem as a file that can be imported."""

import hashlib
import keyword
import re
from collections.abc import Callable
from pathlib import Path

from rl.run_folder.durable import write_whole
from rl.types import Group, Verdict


class BestKernels:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._speedups: dict[str, float] = {}

    def consider(self, step: int, group: Group, as_file: Callable[[Verdict], str]) -> None:
        """Where nothing is timed, the first correct one wins."""
        task = group.task
        for verdict in (turn.verdict for episode in group.episodes for turn in episode.turns):
            speedup = verdict.speedup or 0.0
            if verdict.status != "correct" or not verdict.code:
                continue
            if task not in self._speedups:
                self._speedups[task] = self._stored_speedup(task)
            if speedup > self._speedups[task]:
                self._speedups[task] = speedup
                timing = f"speedup {speedup:.4f}" if speedup else "not timed"
                header = f"# {task!a}: verified at step {step}, {timing}.\n"
                self._folder.mkdir(exist_ok=True)
                write_whole(self._folder / f"{module_name(task)}.py", header + as_file(verdict))

    def _stored_speedup(self, task: str) -> float:
        """The file may come from steps that a resume has taken back."""
        try:
            with (self._folder / f"{module_name(task)}.py").open(errors="replace") as file:
                stated = re.search(r"speedup (\d+\.\d+)\.$", file.readline())
        except FileNotFoundError:
            return -1.0
        return float(stated[1]) if stated else 0.0


def module_name(task: str) -> str:
    """The id itself where Python can import that; otherwise a name that no other id gets."""
    if task.isascii() and task.isidentifier() and not keyword.iskeyword(task) and len(task) < 200:
        return task
    digest = hashlib.sha256(task.encode(errors="replace")).hexdigest()[:8]
    return f"kernel_{re.sub(r'[^0-9A-Za-z]+', '_', task)[:100]}_{digest}"
