"""What every process and actor offers, whatever its role."""

import faulthandler
import os
import sys
from pathlib import Path

from monarch.actor import Actor, endpoint

from rl.runtime.garbage import collect_seldom


class ProcessActor(Actor):
    """Lives beside a role's actor. It imports nothing heavy, and answers while that one is busy."""

    @endpoint
    async def attach(self, log: Path | None) -> int:
        """Send this process's output to `log`, clear of the progress line. Returns the pid."""
        if log is not None:
            with log.open("a") as file:
                for stream in (sys.__stdout__, sys.__stderr__):
                    assert stream is not None
                    os.dup2(file.fileno(), stream.fileno())
        collect_seldom()
        faulthandler.enable(2)
        return os.getpid()

    @endpoint
    async def watch_plugins(self, code: frozenset[Path], run: Path, since: int) -> None:
        from rl.run_folder.opened_files import OpenedFiles

        (opened := OpenedFiles()).begin(code)
        opened.keep_in(run, since)

    @endpoint
    async def ping(self) -> None:
        pass


class RoleActor(Actor):
    @endpoint
    async def close(self) -> None:
        """Give back whatever would outlive the process."""
