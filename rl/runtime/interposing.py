"""Stands between one loaded library and a function of the C library, in this process alone."""

import ctypes
import mmap
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rl.errors import RunError

_LIBC = ctypes.CDLL(None, use_errno=True)
# Native threads may call these to the very end, so nothing must free them.
_keep = ctypes.pythonapi.Py_IncRef


def interpose(library: str, name: str, parameters: list[Any], stand_in: Callable[..., int]) -> None:
    """The library whose file's name holds `library` calls `stand_in(real, *arguments)` for `name`.

    `stand_in` runs on that library's threads, and must not raise. It passes errno on.
    """
    signature = ctypes.CFUNCTYPE(ctypes.c_int, *parameters, use_errno=True)
    real = signature((name, _LIBC))
    ours = signature(lambda *arguments: stand_in(real, *arguments))
    _keep(ctypes.py_object(ours))
    slots = _slots(library, _pointer(real))
    if not slots:
        raise RunError(
            f"this build of {library} cannot be closed to the machine's other users, as it has no "
            f"link to {name}. Install the versions that kernelsmith pins."
        )
    for address, writable in slots:
        page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        if not writable:
            _protect(page, mmap.PROT_READ | mmap.PROT_WRITE)
        ctypes.c_void_p.from_address(address).value = _pointer(ours)
        if not writable:
            _protect(page, mmap.PROT_READ)


def _slots(library: str, function: int) -> list[tuple[int, bool]]:
    """Where the dynamic linker has put the function's address, and whether that can be written."""
    rows = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines())
    ranges = [row for row in rows if library.encode() in row[-1].rpartition(b"/")[2]]
    wanted, found = struct.pack("P", function), []
    # The linker's tables are in a library's last two ranges: one sealed after loading, one not.
    for span, rights, *_ in ranges[-2:]:
        start, end = (int(bound, 16) for bound in span.split(b"-"))
        content, at = ctypes.string_at(start, end - start), -1
        while (at := content.find(wanted, at + 1)) >= 0:
            if at % len(wanted) == 0:
                found.append((start + at, b"w" in rights))
    return found


def _pointer(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _protect(page: ctypes.c_void_p, rights: int) -> None:
    if _LIBC.mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), rights):
        raise RunError("the system does not let this process close its sockets to other users.")
