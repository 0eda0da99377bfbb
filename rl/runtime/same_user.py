"""Keeps the machine's other users out of the sockets by which a run's processes talk.

Monarch runs the code of whoever connects to a host's Unix sockets. It gives them abstract names,
which have no permissions, whatever its transport is. gloo takes whoever connects first for the rank
that it awaits, and torch unpickles what ranks send. Neither has a setting for this, so their
`accept` is replaced by one that asks the kernel who is calling.
"""

import contextlib
import functools
import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_uint, c_void_p
from pathlib import Path
from typing import Any

from rl.runtime.interposing import interpose

# The kernel's table of connections may skip a row while others come and go.
_READINGS = 5
# How an IPv4 address begins in IPv6.
_MAPPED = "::ffff:"
_MAPPED_IN_TABLE = "0" * 16 + ("FFFF0000" if sys.byteorder == "little" else "0000FFFF")


@functools.cache
def close_monarch() -> None:
    """Before Monarch's first use, in a process that starts others."""
    import monarch._rust_bindings  # noqa: F401

    library = "_rust_bindings"
    accept = functools.partial(_accept, _own_unix_peer)
    interpose(library, "accept4", [c_int, c_void_p, c_void_p, c_int], accept)
    # The processes that it starts listen in a folder of its making, which would follow the umask.
    interpose(library, "mkdir", [c_char_p, c_uint], lambda real, path, _: real(path, 0o700))


@functools.cache
def close_gloo() -> None:
    """Before this process's first group."""
    import torch  # noqa: F401

    accept = functools.partial(_accept, own_loopback_peer)
    interpose("libtorch_cpu", "accept", [c_int, c_void_p, c_void_p], accept)


def _accept(admits: Callable[[socket.socket], bool], real: Any, *arguments: Any) -> int:
    while (descriptor := real(*arguments)) >= 0:
        # Who cannot be told is not admitted.
        with contextlib.suppress(Exception), socket.socket(fileno=os.dup(descriptor)) as connection:
            if admits(connection):
                break
        os.close(descriptor)
    return descriptor


def _own_unix_peer(connection: socket.socket) -> bool:
    """Monarch's other sockets have TLS."""
    if connection.family != socket.AF_UNIX:
        return True
    layout = struct.Struct("iII")
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size)
    return layout.unpack(peer)[1] == os.geteuid()


def own_loopback_peer(connection: socket.socket) -> bool:
    """True on any other address too, which is in use only with a token or a trusted network."""
    here, there = connection.getsockname(), connection.getpeername()
    if not ipaddress.ip_address(here[0].removeprefix(_MAPPED)).is_loopback:
        return True
    # A dual-stack socket is in the second table, even where its peer is in the first.
    tables = [table for name in ("tcp", "tcp6") if (table := Path("/proc/net", name)).exists()]
    near, far = (_as_in_table(*end[:2]) for end in (here, there))
    for _ in range(_READINGS):
        listed = (line.split() for table in tables for line in table.read_text().splitlines())
        rows = {
            tuple(end.removeprefix(_MAPPED_IN_TABLE) for end in row[1:3]): row for row in listed
        }
        if row := rows.get((far, near)):
            user, inode = int(row[7]), int(row[9])
            return user == os.geteuid() and inode != 0  # A closed socket is listed as root's.
    # Some containers' kernels list nothing, not even the listener. They have no other users.
    return not any(local == near for local, _ in rows)


def _as_in_table(address: str, port: int) -> str:
    words = struct.iter_unpack("I", ipaddress.ip_address(address.removeprefix(_MAPPED)).packed)
    return "".join(f"{word:08X}" for (word,) in words) + f":{port:04X}"
