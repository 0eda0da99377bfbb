"""Hands a shared GPU either to the Scorer or to the other roles, so that timing is undisturbed.

Both sides lock files, which the system unlocks if a holder dies. A waiting Scorer holds the
gate, so a stream of short turns of the others cannot keep it out of the room.
"""

import asyncio
import fcntl
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import IO

_POLL_SECONDS = 0.002


class GpuOwner:
    def __init__(self, folder: Path) -> None:
        self._gate, self._room = folder / "gpu-gate", folder / "gpu-room"
        self._counting = threading.Lock()
        self._scorer_threads = 0
        self._held = ExitStack()

    @contextmanager
    def scorer_turn(self) -> Iterator[None]:
        """The Scorer's threads share a turn; it orders them itself."""
        with self._counting:
            if self._scorer_threads == 0:
                for path in (self._gate, self._room):
                    fcntl.flock(self._held.enter_context(path.open("a")), fcntl.LOCK_EX)
            self._scorer_threads += 1
        try:
            yield
        finally:
            with self._counting:
                self._scorer_threads -= 1
                if self._scorer_threads == 0:
                    self._held.close()

    @asynccontextmanager
    async def model_turn(self) -> AsyncIterator[None]:
        """The controller takes this for a whole role. Ranks that each asked for themselves could
        be parted by the Scorer, and wait for one another for ever."""
        with self._room.open("a") as room:
            with self._gate.open("a") as gate:
                await _lock_shared(gate)
                await _lock_shared(room)
            yield


async def _lock_shared(file: IO[str]) -> None:
    while True:
        try:
            return fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            await asyncio.sleep(_POLL_SECONDS)
