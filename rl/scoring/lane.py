"""One verifier and what it examines on: a GPU with its clean processes, or a share of the CPU."""

import collections
import contextlib
import logging
import os
import queue
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from rl.errors import ProblemError
from rl.problem import Problem
from rl.sandbox.children import START_SECONDS, Child, Fault, ForkServer
from rl.sandbox.watchdog import staging_bytes
from rl.scoring.line import Line
from rl.scoring.outcome import Outcome
from rl.scoring.requests import CompileAhead, Start, Study

# How long a verifier may spend on the problem's own code, `torch.compile` included.
VERIFIER_SECONDS = 900.0
# How long a GPU that spoils times gets no work that another could do.
REST_SECONDS = 300.0
# More processes would only wait for the GPU, and hold its memory meanwhile.
MOST_TAKING_TURNS = 10
GpuTurn = Callable[[], AbstractContextManager[Any]]


class Lane:
    def __init__(
        self, server: ForkServer, start: Start, gpu: str | None, turn: GpuTurn | None
    ) -> None:
        self.waiting = 0
        """Submissions that have chosen this lane and are not done with it."""
        self.line = Line()
        self._rests_until = 0.0
        self._server = server
        self._start = start
        self._gpu = gpu
        self._turn = turn or contextlib.nullcontext
        self._lock = threading.Lock()
        self._verifier: Child | None = None
        # None stands for a process that is yet to be started.
        self._spares: queue.Queue[Child | None] = queue.Queue()
        self._stocked = 0
        self._stocking = threading.Lock()

    @property
    def resting(self) -> bool:
        return time.monotonic() < self._rests_until

    def stock_up(self, most: int) -> None:
        """Keep one more clean process from now on, up to `most`. It gets ready by itself."""
        with self._stocking:
            wanted = self._gpu is not None and self._stocked < most
            self._stocked += wanted
        if wanted:
            self._restock()

    @contextlib.contextmanager
    def candidate(self) -> Iterator[Child]:
        """A ready process that has seen no submission, and is done away with afterwards."""
        child = None
        try:
            child = (self._spares.get() if self._gpu else None) or self._start_candidate()
            wait_until_ready(child)
            yield child
        finally:
            if self._gpu:
                # The driver takes a while to free a context, and the verdict need not wait.
                threading.Thread(target=self._replace, args=[child], daemon=True).start()
            elif child:
                child.discard()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with self._lock, self._turn():
            yield

    def ask(self, request: Any, descriptors: Sequence[int] = (), seconds: float = 0.0) -> Any:
        """Call within a `turn`. Raises what the verifier reports."""
        fresh = self._verifier is None
        try:
            if self._verifier is None:
                self._verifier = self._server.start(
                    "verifier", watched=False, **self._environment()
                )
                on_gpu = self._gpu is not None
                self._verifier.cap(on_gpu * staging_bytes(), compiles=on_gpu)
                self._verifier.channel.send(self._start, timeout=START_SECONDS)
            self._verifier.channel.send(request, descriptors, START_SECONDS)
            answer = self._verifier.channel.receive(seconds + VERIFIER_SECONDS)
        except (EOFError, OSError) as error:
            verifier = self._verifier
            log = verifier.start_log() if verifier else ""
            self._drop_verifier()
            if excess := verifier and verifier.killed_for:
                if fresh:
                    key = " (scorer.memory_gib)" * ("memory" in excess)
                    origin = request.problem.origin
                    raise ProblemError(f"{origin}: the problem's code {excess}{key}.") from None
                # Earlier problems may have taken most of it, so a new process decides.
                if isinstance(request, Study):
                    return self.ask(request, descriptors, seconds)
                raise Fault(f"the process that runs the reference {excess}.") from error
            how = "did not answer in time" if isinstance(error, TimeoutError) else "died"
            raise Fault(f"the process that runs the reference {how}. {log}".strip()) from error
        except BaseException:
            self._drop_verifier()
            raise
        if isinstance(answer, Outcome) and answer.spoiled in ("crowded", "drifting"):
            self._rests_until = time.monotonic() + REST_SECONDS
        if isinstance(answer, Fault | ProblemError):
            # An error on the GPU spoils its process for good, and a broken problem might too.
            self._drop_verifier()
            raise answer
        return answer

    def compile_ahead(self, problems: Sequence[Problem]) -> None:
        """In further verifiers, which share this lane's turn among them."""
        waiting = collections.deque(problems)
        at_once = min(len(problems), len(os.sched_getaffinity(0)), MOST_TAKING_TURNS)
        if at_once > 1:
            with (
                self.turn(),
                tempfile.NamedTemporaryFile(prefix="kernelsmith-") as lock,
                ThreadPoolExecutor(at_once) as threads,
                contextlib.ExitStack() as on_leaving,
            ):
                on_leaving.callback(waiting.clear)  # As by Ctrl-C.
                list(threads.map(lambda _: self._compile(waiting, Path(lock.name)), range(at_once)))

    def close(self) -> None:
        """Call once the server has ended every process. Those in use are closed by their users."""
        if self._lock.acquire(blocking=False):
            try:
                self._drop_verifier()
            finally:
                self._lock.release()
        for _ in range(self._spares.qsize()):
            with contextlib.suppress(queue.Empty):
                spare = self._spares.get_nowait()
                self._spares.put(None)
                if spare:
                    spare.discard()

    def _compile(self, waiting: collections.deque[Problem], lock: Path) -> None:
        with contextlib.closing(Lane(self._server, self._start, self._gpu, None)) as lane:
            while waiting and self._server.alive:
                # The exam compiles what is missing, and tells what is wrong with a problem.
                try:
                    with contextlib.suppress(IndexError, ProblemError):
                        lane.ask(CompileAhead(problem := waiting.popleft(), lock))
                except Fault as fault:
                    logging.getLogger(__name__).warning(
                        "%s is compiled later: %s", problem.id, str(fault).splitlines()[-1]
                    )

    def _drop_verifier(self) -> None:
        verifier, self._verifier = self._verifier, None
        if verifier:
            verifier.discard()

    def _replace(self, used: Child | None) -> None:
        try:
            if used:
                used.discard()
        except Fault as fault:
            logging.getLogger(__name__).warning("A submission's %s.", fault)
        finally:
            self._restock()

    def _restock(self) -> None:
        spare = None
        try:
            with contextlib.suppress(Fault):
                spare = self._start_candidate()
        finally:
            self._spares.put(spare)

    def _start_candidate(self) -> Child:
        return self._server.start("candidate", watched=True, **self._environment())

    def _environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": self._gpu or ""}


def wait_until_ready(child: Child) -> None:
    try:
        child.channel.receive_bytes(START_SECONDS, limit=0)
    except (EOFError, OSError) as error:
        raise Fault(f"a clean process did not start. {child.start_log()}".strip()) from error


def gpu_name(index: int) -> str | None:
    """What CUDA_VISIBLE_DEVICES must be for a child to see only this process's GPU `index`."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = None if visible is None else [name.strip() for name in visible.split(",") if name]
    if index < 0 or (names is not None and index >= len(names)):
        return None
    return str(index) if names is None else names[index]
