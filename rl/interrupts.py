"""Runs a job so that Ctrl-C and SIGTERM let it clean up."""

import asyncio
import signal
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

from rl.terminal import surviving_hang_up

Result = TypeVar("Result")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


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
        return asyncio.run(guarded())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
