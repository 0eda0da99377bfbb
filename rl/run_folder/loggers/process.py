"""A logger's process. Standard input has a JSON line of settings, then one for each step."""

import json
import os
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from rl.run_folder.loggers.loggers import CLOSING_SECONDS
from rl.run_folder.loggers.writers import WRITERS, Step


def main(name: str) -> None:
    threading.Thread(target=_end_after_the_run, daemon=True).start()
    try:
        start = json.loads(sys.stdin.readline())
        WRITERS[name](_steps(), Path(start["folder"]), start["project"], start["config"])
    except Exception as error:
        traceback.print_exc()
        # The run's warning quotes the last line, so no exit hook may write after it or hang.
        print(" ".join(f"{type(error).__name__}: {error}".split()), file=sys.stderr, flush=True)
        os._exit(1)


def _steps() -> Iterator[Step]:
    for line in sys.stdin:
        if line.endswith("\n"):  # A run that is killed may leave half a line.
            metrics = json.loads(line)
            step = metrics.pop("step")
            yield step, {k: float(v) for k, v in metrics.items() if isinstance(v, int | float)}


def _end_after_the_run() -> None:
    """A run that was killed cannot end a logger that hangs."""
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLRDHUP)
    hang_up.poll()
    time.sleep(2 * CLOSING_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1])
