"""Shuts a process in, before any model-written code is loaded into it."""

import os
import re
import resource
import shutil
import sys
from pathlib import Path

from rl.scoring.isolation import landlock, linux, seccomp

MAX_FILE_BYTES = 256 << 20
_SYSTEM = ("/usr", "/lib", "/lib32", "/lib64", "/bin", "/sbin", "/proc", "/sys", "/nix/store")
_SETTINGS = ("/etc/ld.so.cache", "/etc/alternatives", "/etc/localtime", "/etc/os-release")
_LIBRARIES = ("torch", "triton", "numpy", "cuda.bindings")


def missing_protections() -> list[str]:
    missing = []
    if not landlock.version():
        missing.append("Landlock, so a submission can read and write your files")
    if not seccomp.available():
        missing.append("seccomp, so a submission can use the network and signal your processes")
    return missing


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
        landlock.restrict(_readable(), writable)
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


def _readable() -> list[Path]:
    """The system, Python, its packages and the compilers: no home folder and no checkout."""
    paths = [*_SYSTEM, *_SETTINGS, "/dev/urandom", "/dev/random", sys.prefix, sys.base_prefix]
    paths += [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    paths += [str(Path(sys.modules[name].__path__[0]).parent) for name in _LIBRARIES]
    paths += os.environ.get("LD_LIBRARY_PATH", "").split(":")
    paths += [os.environ.get(name, "") for name in ("CUDA_HOME", "CUDA_PATH")]
    for tool in ("nvcc", "gcc", "g++", "ninja", os.environ.get("CC", "cc")):
        if found := shutil.which(tool):
            program = Path(found).resolve()
            paths += [str(program.parent)]
            paths += [str(program.parents[1] / name) for name in _TOOLCHAIN_FOLDERS]
    return [Path(path) for path in dict.fromkeys(paths) if path.startswith("/")]


_TOOLCHAIN_FOLDERS = ("include", "lib", "lib64", "libexec", "nvvm", "targets")
