"""The client of the fork server: starts processes, and ends them with all that they left."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from rl.sandbox.channel import Channel
from rl.sandbox.server import LOG_FILE, remove_tree

START_SECONDS = 300.0
_TAIL_BYTES = 4096
# All of the caller's environment that a submission can see.
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CUDA_DEVICE_ORDER", "CC", "CXX")
_FIXED = {
    "LANG": "C.UTF-8",
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Fault(Exception):
    """The Scorer's own machinery failed. Never the submission's doing; worth a retry."""


class Child:
    def __init__(self, server: "ForkServer", pid: int, scratch: Path, channel: Channel) -> None:
        self.pid = pid
        self.scratch = scratch
        self.channel = channel
        self.exit_code: int | None = None
        self.killed_for: str | None = None
        self._server = server
        self._ended = False

    def start_log(self) -> str:
        return _tail(self.scratch / LOG_FILE)

    def cap(self, more_bytes: int, compiles: bool = False) -> None:
        """Give it a submission's caps, with more memory, and with room for what it `compiles`."""
        self._server.ask("cap", self.pid, more_bytes, compiles)

    def end(self) -> None:
        """Kill it and its descendants, and wait until they are gone. Its files stay."""
        if self._ended:
            return
        self._ended = True
        deadline = time.monotonic() + 60
        pause = 0.002
        try:
            while (fate := self._server.ask("end", self.pid)[0]) is None:
                if time.monotonic() > deadline:
                    raise Fault(f"process {self.pid} is still there a minute after SIGKILL")
                time.sleep(pause := min(pause * 1.5, 0.02))
            self.exit_code, self.killed_for = fate
        finally:
            self.channel.close()

    def kill(self) -> None:
        """Without waiting. The server keeps its number from being reused until `end`."""
        if not self._ended and self._server.alive:
            try:
                os.killpg(self.pid, signal.SIGKILL)
            except ProcessLookupError:
                return

    def discard(self) -> None:
        try:
            self.end()
        except Fault:
            if self._server.alive:
                raise
        finally:
            try:
                shutil.rmtree(self.scratch)
            except (OSError, RecursionError):
                remove_tree(self.scratch)


class ForkServer:
    """Thread-safe. The server starts in the background; the first request waits for it."""

    def __init__(self, module: str, /, *arguments: str, **variables: str) -> None:
        """`variables` are added to its environment, which has little of the caller's."""
        self._root = Path(tempfile.mkdtemp(prefix="kernelsmith-"))
        self._channel, theirs = Channel.pair()
        self._lock = threading.Lock()
        self._given_up = False
        environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        # ninja is installed beside Python, also where that folder is not on the PATH.
        environment["PATH"] = f"{environment.get('PATH', os.defpath)}:{Path(sys.executable).parent}"
        environment["PYTHONPATH"] = ":".join(str(Path(entry).resolve()) for entry in sys.path)
        environment["HOME"] = environment["TMPDIR"] = str(self._root)
        with (self._root / LOG_FILE).open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", module, str(theirs.fileno()), *arguments],
                cwd=self._root,
                env=environment | _FIXED | variables,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C is for the caller, whose exit then closes the channel.
                start_new_session=True,
            )
        theirs.close()

    @property
    def alive(self) -> bool:
        return not self._given_up and self._process.poll() is None

    def start(self, role: str, watched: bool, **environment: str) -> Child:
        (pid, scratch), descriptors = self.ask("start", role, watched, environment)
        return Child(self, pid, scratch, Channel(descriptors[0]))

    def ask(self, *request: Any) -> tuple[Any, list[int]]:
        with self._lock:
            try:
                self._channel.send(request)
                answer = self._channel.receive(START_SECONDS)
            except (EOFError, OSError) as error:
                self._give_up()
                log = _tail(self._root / LOG_FILE)
                raise Fault(f"the fork server stopped answering. {log}".strip()) from error
            except BaseException:
                # Its answer is still on the way, and would be taken for the next one's.
                self._give_up()
                raise
            descriptors, self._channel.descriptors = self._channel.descriptors, []
            return answer, descriptors

    def close(self) -> None:
        self._give_up()
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        with self._lock:
            self._channel.close()
        remove_tree(self._root)

    def _give_up(self) -> None:
        # Exiting takes a while, in which a retry must not take the server for alive.
        self._given_up = True
        self._process.terminate()


def _tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(log.stat().st_size - _TAIL_BYTES, 0))
            text = file.read(_TAIL_BYTES).decode(errors="replace")
        return "\n".join(text.strip().splitlines()[-8:])
    except OSError:
        return ""
