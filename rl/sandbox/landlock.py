"""Limits which files a process may read and write: docs.kernel.org/userspace-api/landlock.html"""

import os
import struct
from collections.abc import Iterable
from pathlib import Path

from rl.sandbox.linux import syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_TRUNCATE, _IOCTL_DEV = 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
# How many rights over files each version of the interface knows.
_RIGHT_COUNTS = {1: 13, 2: 14, 3: 15, 4: 15}
_SCOPE_SOCKETS_AND_SIGNALS = 3


def version() -> int:
    """0 where the kernel has no Landlock."""
    try:
        return syscall(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def restrict(readable: Iterable[Path], writable: Iterable[Path]) -> None:
    """For good, for this process and its descendants. Paths that lead nowhere are passed over."""
    abi = version()
    everything = (1 << _RIGHT_COUNTS.get(abi, 16)) - 1
    attributes = struct.pack("QQQ", everything, 0, _SCOPE_SOCKETS_AND_SIGNALS if abi >= 6 else 0)
    ruleset = syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for path in readable:
            _allow(ruleset, path, _EXECUTE | _READ_FILE | _READ_DIR)
        for path in writable:
            _allow(ruleset, path, everything)
        syscall(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return
    try:
        rights &= -1 if path.is_dir() else _FILE_RIGHTS
        syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        # A rule holds for an inode, and /proc makes a new one for an entry that nobody has open.
        if not path.is_relative_to("/proc"):
            os.close(descriptor)
