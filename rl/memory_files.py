"""Files that exist in memory alone. Conda's Python has no `os.memfd_create`, and no seals."""

import ctypes
import fcntl
import os

_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS = 1033
_SEAL_SHRINK, _SEAL_GROW = 2, 4

_libc = ctypes.CDLL(None, use_errno=True)


def memory_file(name: str, nbytes: int) -> int:
    """The descriptor of a new file of zeros, whose size no one can change."""
    descriptor: int = _libc.memfd_create(name.encode(), _CLOSE_ON_EXEC | _ALLOW_SEALING)
    if descriptor < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    os.ftruncate(descriptor, nbytes)
    fcntl.fcntl(descriptor, _ADD_SEALS, _SEAL_SHRINK | _SEAL_GROW)
    return descriptor
