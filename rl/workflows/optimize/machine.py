"""Works on several subjects side by side, each in a thread that waits for its processes."""

import contextlib
import functools
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from rl.config.root import Config
from rl.errors import KernelsmithError, UsageError
from rl.run_folder.progress import Progress
from rl.sandbox.children import ForkServer
from rl.scoring.gpu.turns import in_turns, turn
from rl.scoring.judge import Judge
from rl.scoring.lane import MOST_TAKING_TURNS
from rl.workflows.optimize.apart import apart, fork_server
from rl.workflows.optimize.subjects import Subject

Result = TypeVar("Result")
_BYTES_PER_SUBJECT = 4 << 30


class Machine:
    """The cores, the GPU and the Scorer, as `at_once` subjects share them."""

    def __init__(self, at_once: int = 1) -> None:
        self.at_once = at_once
        self._stopping, self._starting = threading.Event(), threading.Lock()
        self._open = contextlib.ExitStack()
        self._judges: dict[str, Judge] = {}
        self._servers: dict[bool, ForkServer] = {}
        file = self._open.enter_context(tempfile.NamedTemporaryFile(prefix="kernelsmith-"))  # noqa: SIM115
        self._lock = Path(file.name)

    def run(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        interpret: bool = False,
        confined: float | None = None,
        among: int = 1,
    ) -> Result:
        """As `apart` does, `among` so many processes of one subject. `confined` is in seconds."""
        run = functools.partial(apart, interpret=interpret, stop=self._stopping)
        if confined:  # It is not trusted to take turns.
            with contextlib.nullcontext() if interpret else turn(self._lock):
                return run(function, *arguments, server=None, seconds=confined)
        if not interpret and (processes := self.at_once * among) > 1:
            cores = max(1, len(os.sched_getaffinity(0)) // processes)
            function = functools.partial(in_turns, self._lock, cores, function)
        with self._unless_closed():
            if interpret not in self._servers or not self._servers[interpret].alive:
                server = contextlib.closing(fork_server(interpret))
                self._servers[interpret] = self._open.enter_context(server)
        return run(function, *arguments, server=self._servers[interpret])

    def judge(self, config: Config) -> Judge:
        with self._unless_closed():
            if (key := config.scorer.device) not in self._judges:
                reward = replace(config.reward, function=None)
                gpu_turn = functools.partial(turn, self._lock)
                # The teacher's kernels are trusted with the clock, and have been timed.
                judge = Judge(config.scorer, reward, gpu_turn=gpu_turn, timed=False)
                self._judges[key] = self._open.enter_context(judge)
            return self._judges[key]

    def close(self) -> None:
        with self._starting:
            self._stopping.set()
            self._open.close()

    @contextlib.contextmanager
    def _unless_closed(self) -> Iterator[None]:
        with self._starting:
            if self._stopping.is_set():
                raise KeyboardInterrupt
            yield


def side_by_side(
    work: Callable[[Subject, Machine], Result],
    subjects: Sequence[Subject],
    progress: Progress | None,
) -> dict[Subject, Result]:
    """Those that fail beside others, as for lack of memory, are tried again beside fewer.

    One that fails alone is skipped with a warning, or without `progress` ends the job.
    """
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cores = len(os.sched_getaffinity(0))
    # Whoever holds the GPU should not have to wait for a core.
    at_once = min(cores - cores // 8, memory // _BYTES_PER_SUBJECT)
    if any(each.gpu is not None for each in subjects):
        at_once = min(at_once, MOST_TAKING_TURNS)
    results: dict[Subject, Result] = {}
    left = list(subjects)
    while left:
        machine = Machine(max(1, min(at_once, len(left))))
        with ThreadPoolExecutor(machine.at_once) as pool, contextlib.closing(machine):
            for future in as_completed(begun := {pool.submit(work, x, machine): x for x in left}):
                try:
                    results[begun[future]] = future.result()
                except KernelsmithError as error:
                    if not progress:
                        raise
                    if machine.at_once > 1 and not isinstance(error, UsageError):
                        progress.say(f"{begun[future].name} is tried again later, as {error}")
                        continue
                    progress.warn(f"skipping {begun[future].name}: {error}")
                left.remove(begun[future])
        at_once = machine.at_once // 4
    return {each: results[each] for each in subjects if each in results}
