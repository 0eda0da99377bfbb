"""Shuts a process in, before any model-written code is loaded into it."""

import logging
import os
import re
import resource
from pathlib import Path

from rl.errors import UsageError
from rl.sandbox import landlock, linux, seccomp
from rl.sandbox.readable import readable

MAX_FILE_BYTES = 256 << 20


def missing_protections() -> list[str]:
    missing = []
    if not landlock.version():
        missing.append("Landlock, so a submission can read and write your files")
    if not seccomp.available():
        missing.append("seccomp, so a submission can use the network and signal your processes")
    return missing


def require_sandbox(allow_unconfined: bool) -> None:
    if not (missing := missing_protections()):
        return
    lack = f"This host has no {', and no '.join(missing)}."
    if not allow_unconfined:
        raise UsageError(
            f"{lack} Judge on Linux 5.13 or later with Landlock enabled, in a container only if "
            "it passes Landlock's calls on. On a throwaway machine, set "
            "scorer.allow_unconfined = true (--allow-unconfined where there is no config)."
        )
    logging.getLogger(__name__).warning("%s", lack)


def confine(scratch: Path, with_gpu: bool) -> None:
    """Call while the process has one thread: these limits pass only to threads made later."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))
    linux.drop_privileges()
    if landlock.version():
        writable = [scratch, Path("/dev/null"), Path("/dev/zero")]
        if with_gpu:
            # The driver names its threads through /proc, and does not start if it cannot.
            writable += [*Path("/dev").glob("nvidia*"), Path("/dev/dxg"), Path("/proc/self/task")]
        landlock.restrict(readable(), writable)
    if seccomp.available():
        seccomp.restrict()


def limit_memory(extra_bytes: int) -> None:
    """Make larger allocations fail at once. The watchdog adds up the whole process tree."""
    found = re.search(r"VmData:\s*(\d+) kB", Path("/proc/self/status").read_text())
    limit = (int(found[1]) << 10 if found else 0) + extra_bytes
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def silence_output() -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    os.close(null)
