"""The run's side of the loggers.

Each logger has a process of its own, because a thread that hangs cannot be ended, and because
these libraries install exit hooks and signal handlers.
"""

import importlib.util
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl.errors import UsageError
from rl.run_folder.strict_json import strict_json

CLOSING_SECONDS = 30.0
MOST_WAITING_BYTES = 1 << 20
_TITLES = {"tensorboard": "TensorBoard", "wandb": "Weights & Biases"}


def check_loggers(tensorboard: bool, wandb_project: str | None) -> None:
    """Refuse a logger whose package is missing. Nothing is imported."""
    wanted = [
        (tensorboard, "logging.tensorboard", "tensorboard"),
        (wandb_project, "logging.wandb_project", "wandb"),
    ]
    for switched_on, key, package in wanted:
        # A folder of logs named like the package is found too, but has no origin.
        if switched_on and not getattr(importlib.util.find_spec(package), "origin", None):
            raise UsageError(
                f"{key} needs the package {package}. Install it: pip install {package}"
            )


class Loggers:
    """`folder` is the run's. A logger that fails is dropped, with one call of `warn`."""

    def __init__(
        self,
        tensorboard: bool,
        wandb_project: str | None,
        folder: Path,
        config: dict[str, Any],
        warn: Callable[[str], None],
    ) -> None:
        start = {"folder": str(folder.absolute()), "project": wandb_project, "config": config}
        wanted = {"tensorboard": tensorboard, "wandb": wandb_project}
        self._loggers = [_Logger(name, folder, warn) for name in wanted if wanted[name]]
        self._send(start)

    def log(self, metrics: dict[str, Any]) -> None:
        """Never waits. `metrics` has a "step"; the numbers among its other values are logged."""
        self._send(metrics)

    def close(self) -> None:
        """Waits for what is still being written, `CLOSING_SECONDS` at most."""
        deadline = time.monotonic() + CLOSING_SECONDS
        try:
            for logger in self._loggers:
                logger.hang_up(deadline)
            for logger in self._loggers:
                logger.wait(deadline)
        finally:
            for logger in self._loggers:
                logger.end()

    def _send(self, message: dict[str, Any]) -> None:
        for logger in self._loggers:
            logger.send(f"{strict_json(message)}\n".encode())


class _Logger:
    def __init__(self, name: str, folder: Path, warn: Callable[[str], None]) -> None:
        self._title, self._warn = _TITLES[name], warn
        self._output = folder / "logs" / f"{name}.log"
        self._waiting = bytearray()
        self._process: subprocess.Popen[bytes] | None = None
        try:
            self._output.parent.mkdir(parents=True, exist_ok=True)
            with self._output.open("ab") as output:
                self._socket, theirs = socket.socketpair()
                with theirs:
                    self._process = subprocess.Popen(
                        [sys.executable, "-m", f"{__package__}.process", name],
                        stdin=theirs.fileno(),
                        stdout=output,
                        stderr=output,
                        start_new_session=True,  # Ctrl-C is for the run, which then closes this.
                    )
        except OSError as error:
            warn(f"{self._title} could not start: {error}. metrics.jsonl has every step.")

    def send(self, line: bytes) -> None:
        if not self._process:
            return
        self._waiting += line
        with suppress(OSError):  # Either it is behind or it has gone, as is found out below.
            sent = self._socket.send(self._waiting, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            del self._waiting[:sent]
        if self._process.poll() is not None:
            self._give_up(f"failed: {self._last_words()}")
        elif len(self._waiting) > MOST_WAITING_BYTES:
            self._give_up("has stopped taking metrics")

    def hang_up(self, deadline: float) -> None:
        if not self._process:
            return
        with suppress(OSError):  # As in `send`.
            self._socket.settimeout(max(deadline - time.monotonic(), 0.01))
            self._socket.sendall(self._waiting, socket.MSG_NOSIGNAL)
            self._socket.shutdown(socket.SHUT_WR)

    def wait(self, deadline: float) -> None:
        if not self._process:
            return
        try:
            if self._process.wait(max(deadline - time.monotonic(), 0.01)):
                self._give_up(f"failed: {self._last_words()}")
        except subprocess.TimeoutExpired:
            self._give_up(f"did not finish within {CLOSING_SECONDS:g} s")

    def end(self) -> None:
        process, self._process = self._process, None
        if process:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # A dead disk can hold even a killed one.
                process.wait(1)
            self._socket.close()

    def _give_up(self, reason: str) -> None:
        self.end()
        self._warn(f"{self._title} {reason}. See {self._output}; metrics.jsonl has every step.")

    def _last_words(self) -> str:
        status = self._process and self._process.returncode
        with suppress(OSError, IndexError):
            if status == 1:
                return self._output.read_text(errors="replace").splitlines()[-1][:300].rstrip(".")
        return f"its process ended with status {status}"
