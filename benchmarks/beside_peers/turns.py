"""The sides run as processes side by side, and take one step each in turn.

A machine whose speed drifts then slows all of them alike.
"""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe

_VARIABLE = "BESIDE_PEERS_TURNS"


class Turns:
    """A side's end. Until it first waits it runs beside the others, which suits a start-up."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._link = Connection(int(os.environ.pop(_VARIABLE)))
        os.set_inheritable(self._link.fileno(), False)
        self._start = time.monotonic()
        self.spans: list[tuple[float, float]] = []

    def end_step(self) -> None:
        self.spans.append((self._start, time.monotonic()))

    def wait(self) -> None:
        self._link.send((self.seconds, len(self.spans) == self._steps))
        self._link.recv()
        self._start = time.monotonic()

    @property
    def seconds(self) -> list[float]:
        return [end - start for start, end in self.spans]


def take_turns(commands: Mapping[str, list[str]], timeout: float) -> dict[str, str]:
    """What went wrong with each side that failed. The others go on without it."""
    failures: dict[str, str] = {}
    sides: dict[str, tuple[subprocess.Popen[bytes], Connection]] = {}

    def wants_a_turn(name: str, go: bool = True) -> bool:
        process, link = sides[name]
        with suppress(EOFError, ConnectionError):
            if go:
                link.send(None)
            if link.poll(timeout):
                seconds, done = link.recv()
                if seconds:
                    print(f"{name}, step {len(seconds)}: {seconds[-1]:.3f} s", file=sys.stderr)
                return not done
            process.kill()
            failures[name] = "did not finish a turn within --timeout"
        return False

    with ExitStack() as started:
        for name, command in commands.items():
            link, theirs = Pipe()
            with theirs:
                variables = os.environ | {_VARIABLE: str(theirs.fileno())}
                process = subprocess.Popen(
                    command, stdout=sys.stderr, env=variables, pass_fds=[theirs.fileno()]
                )
            started.enter_context(process)
            started.callback(process.kill)
            sides[name] = process, started.enter_context(link)
        waiting = [name for name in sides if wants_a_turn(name, go=False)]
        while waiting:
            waiting = list(filter(wants_a_turn, waiting))
        for _, link in sides.values():  # Nothing is timed any more, so all may end at once.
            with suppress(ConnectionError):
                link.send(None)
        for name, (process, _) in sides.items():
            if process.wait():
                failures.setdefault(name, "failed, for the reason above")
    return failures
