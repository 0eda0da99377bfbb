"""Runs a job so that Ctrl-C and SIGTERM let it clean up, and Ctrl-Z costs it nothing."""

import asyncio
import signal
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

from rl.terminal import surviving_hang_up

Result = TypeVar("Result")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_TICK_SECONDS = 0.25
_PAUSE_SECONDS = 1.0


class _PausableLoop(asyncio.SelectorEventLoop):
    """Its clock stands still while the process does, or every deadline would pass in a pause."""

    def __init__(self) -> None:
        super().__init__()
        self._last_reading, self._paused = super().time(), 0.0
        self._tick()

    def time(self) -> float:
        now = super().time()
        self._paused += max(now - self._last_reading - _PAUSE_SECONDS, 0)
        self._last_reading = now
        return now - self._paused

    def _tick(self) -> None:
        self.call_later(_TICK_SECONDS, self._tick)


def run_interruptibly(job: Coroutine[Any, Any, Result]) -> Result:
    """The first signal cancels the job, and is then raised as KeyboardInterrupt. Later ones are
    ignored, since cleaning up has deadlines of its own."""

    async def guarded() -> Result:
        task, loop = asyncio.ensure_future(job), asyncio.get_running_loop()

        def stop() -> None:
            if not task.cancelling():
                task.cancel()
                with surviving_hang_up():
                    print("stopping ...", file=sys.stderr, flush=True)

        for number in _SIGNALS:
            # Under nohup a hang-up is ignored, and stays so.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, stop)
        return await task

    try:
        with asyncio.Runner(loop_factory=_PausableLoop) as runner:
            return runner.run(guarded())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
