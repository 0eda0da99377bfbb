"""The fork server: it imports everything once, then forks a clean process for each job.

It has one thread and never starts CUDA, so that forking is safe. It never sees a problem or a
submission. When its client goes, however that happens, it ends every child and removes its files.
"""

import contextlib
import gc
import os
import select
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl.sandbox import linux, watchdog
from rl.sandbox.channel import Channel

WATCH_SECONDS = 0.1
LOG_FILE = "start.log"
# What a child does with its channel, in its scratch folder.
Role = Callable[[Channel], None]


@dataclass
class _Child:
    scratch: Path
    memory_bytes: int | None
    """None for one that is not watched."""
    compiles: bool = False
    measured: float = field(default_factory=time.monotonic)
    killed_for: str | None = None
    exit_code: int | None = None


class ForkLoop:
    """The program of a `ForkServer`. It starts in that one's folder, and removes it at its end."""

    def __init__(self, channel: Channel, roles: Mapping[str, Role], memory_bytes: int) -> None:
        self._channel = channel
        self._root = Path.cwd()
        self._roles = roles
        # A child's resident size starts out with the pages that it shares with this process.
        self._memory_bytes = memory_bytes + watchdog.resident_bytes(os.getpid()) + (1 << 30)
        self._children: dict[int, _Child] = {}
        self._started = 0

    def serve(self) -> None:
        try:
            self._answer_requests()
        finally:
            remove_tree(self._root)

    def _answer_requests(self) -> None:
        linux.adopt_orphans()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        gc.freeze()
        poll = select.poll()
        poll.register(self._channel, select.POLLIN)
        requests: dict[str, Callable[..., None]] = {
            "start": self._start,
            "cap": self._cap,
            "end": self._end,
        }
        watched = time.monotonic()
        try:
            while True:
                if poll.poll(WATCH_SECONDS * 1000):
                    request, *arguments = self._channel.receive()
                    requests[request](*arguments)
                if time.monotonic() - watched >= WATCH_SECONDS:
                    self._watch()
                    watched = time.monotonic()
        except EOFError:
            pass
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            deadline = time.monotonic() + 20
            while self._children and time.monotonic() < deadline:
                self._children = {
                    pid: child for pid, child in self._children.items() if not self._reap(pid)
                }
                time.sleep(0.005)

    def _start(self, role: str, watched: bool, environment: dict[str, str]) -> None:
        self._started += 1
        scratch = self._root / str(self._started)
        scratch.mkdir()
        ours, theirs = Channel.pair()
        server = os.getpid()
        pid = os.fork()
        if pid == 0:
            try:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                self._channel.close()
                ours.close()
                _settle_in(scratch, server, environment)
                self._roles[role](theirs)
            except EOFError:
                pass
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        # Set from both sides, so that the group exists whichever process runs first.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        self._children[pid] = _Child(scratch, self._memory_bytes if watched else None)
        self._channel.send((pid, scratch), [ours.fileno()])
        ours.close()
        theirs.close()

    def _cap(self, pid: int, more_bytes: int, compiles: bool) -> None:
        child = self._children[pid]
        child.memory_bytes = self._memory_bytes + more_bytes
        child.compiles = compiles
        self._channel.send(None)

    def _end(self, pid: int) -> None:
        """Answers None until the whole group is gone, as a GPU context takes a while to free."""
        answer: Any = None
        if self._reap(pid):
            child = self._children.pop(pid)
            answer = (child.exit_code, child.killed_for)
        self._channel.send(answer)

    def _reap(self, pid: int) -> bool:
        _kill_group(pid)
        try:
            while True:
                member, status = os.waitpid(-pid, os.WNOHANG)
                if member == 0:
                    return False
                if member == pid:
                    self._children[pid].exit_code = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return True

    def _watch(self) -> None:
        watched = {
            pid: child.memory_bytes
            for pid, child in self._children.items()
            if child.memory_bytes and not child.killed_for
        }
        if not watched:
            return
        over = watchdog.groups_over_limit(watched)
        for pid in watched:
            child = self._children[pid]
            child.killed_for = over.get(pid) or watchdog.output_over_limit(child.scratch / LOG_FILE)
            if not child.killed_for and time.monotonic() - child.measured > 1:
                child.measured = time.monotonic()
                child.killed_for = watchdog.scratch_over_limit(child.scratch, child.compiles)
            if child.killed_for:
                _kill_group(pid)


def remove_tree(folder: Path) -> None:
    """Also a tree that is too deep for `shutil.rmtree`, or that has folders without rights."""
    for command in (["rm", "-rf"], ["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        if not folder.exists():
            return
        subprocess.run([*command, "--", folder], stderr=subprocess.DEVNULL, check=False)


def _settle_in(scratch: Path, server: int, environment: dict[str, str]) -> None:
    os.setpgid(0, 0)
    linux.die_with_parent(server)
    os.chdir(scratch)
    os.environ.update(environment, HOME=str(scratch), TMPDIR=str(scratch))
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = None
    log = os.open(LOG_FILE, os.O_WRONLY | os.O_CREAT, 0o600)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)


def _kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
