"""Refuses the system calls that reach outside a process's own tree: seccomp(2)."""

import ctypes
import errno
import os
import platform
import socket
import struct

from rl.sandbox.linux import PR_SET_PDEATHSIG, prctl

# The audit number of each architecture, and its column in the tables below.
_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_Numbers = tuple[int | None, int | None]
_REFUSED: dict[str, _Numbers] = {
    "connect": (42, 203),
    "io_uring_setup": (425, 425),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    "pidfd_send_signal": (424, 424),
    "tkill": (200, 130),
    "setpriority": (141, 140),
    "unshare": (272, 97),
    "setns": (308, 268),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # System V and POSIX objects outlive their maker.
    "shmget": (29, 194),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "semget": (64, 190),
    "msgget": (68, 186),
    "mq_open": (240, 180),
    # Landlock does not cover a file's attributes.
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
}
# Compilers and ninja stop if these fail, so they report success and do nothing.
_IGNORED: dict[str, _Numbers] = {
    # Every descendant stays in one process group, and dies with it.
    "setsid": (112, 157),
    "setpgid": (109, 154),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
}
# Their first argument names a process.
_ON_ITSELF_ONLY: dict[str, _Numbers] = {
    "kill": (62, 129),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "prlimit64": (302, 261),
}
_SOCKET, _SOCKETPAIR, _PRCTL = (41, 198), (53, 199), (157, 167)

_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_SOCKET_TYPE_BITS = 0xF
_ALLOW, _IGNORE, _REFUSE = 0x7FFF0000, 0x00050000, 0x00050000 | errno.EPERM
_X32_CALLS = 0x40000000
_PR_GET_SECCOMP, _PR_SET_SECCOMP, _FILTER_MODE = 21, 22, 2


def available() -> bool:
    try:
        prctl(_PR_GET_SECCOMP)
    except OSError:
        return False
    return platform.machine() in _ARCHITECTURES


def restrict() -> None:
    """For good, for this process and its descendants."""
    architecture, column = _ARCHITECTURES[platform.machine()]
    program = [
        _step(_LOAD, _ARCHITECTURE),
        _step(_JUMP_IF_EQUAL, architecture, if_true=1),
        _step(_RETURN, _REFUSE),
        _step(_LOAD, _NUMBER),
        _step(_JUMP_IF_AT_LEAST, _X32_CALLS, if_false=1),
        _step(_RETURN, _REFUSE),
    ]

    def when(numbers: _Numbers, steps: list[bytes]) -> None:
        if (number := numbers[column]) is not None:
            program.extend([_step(_JUMP_IF_EQUAL, number, if_false=len(steps)), *steps])

    for numbers in _REFUSED.values():
        when(numbers, [_step(_RETURN, _REFUSE)])
    for numbers in _IGNORED.values():
        when(numbers, [_step(_RETURN, _IGNORE)])
    for numbers in _ON_ITSELF_ONLY.values():
        when(numbers, _by_first_argument([0, os.getpid()], _ALLOW, otherwise=_REFUSE))
    # The CUDA driver listens on a Unix socket. Without `connect` only a datagram reaches a server.
    for numbers in (_SOCKET, _SOCKETPAIR):
        when(numbers, _unix_connections_only())
    when(_PRCTL, _by_first_argument([PR_SET_PDEATHSIG], _REFUSE, otherwise=_ALLOW))
    program.append(_step(_RETURN, _ALLOW))

    steps = ctypes.create_string_buffer(b"".join(program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(steps)))
    prctl(_PR_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(header))


def _unix_connections_only() -> list[bytes]:
    return [
        _step(_LOAD, _FIRST_ARGUMENT),
        _step(_JUMP_IF_EQUAL, socket.AF_UNIX, if_true=1),
        _step(_RETURN, _REFUSE),
        _step(_LOAD, _SECOND_ARGUMENT),
        _step(_AND, _SOCKET_TYPE_BITS),
        *_by_value([socket.SOCK_STREAM, socket.SOCK_SEQPACKET], _ALLOW, otherwise=_REFUSE),
    ]


def _by_first_argument(values: list[int], action: int, otherwise: int) -> list[bytes]:
    return [_step(_LOAD, _FIRST_ARGUMENT), *_by_value(values, action, otherwise)]


def _by_value(values: list[int], action: int, otherwise: int) -> list[bytes]:
    tests = [
        _step(_JUMP_IF_EQUAL, value, if_true=len(values) - index)
        for index, value in enumerate(values)
    ]
    return [*tests, _step(_RETURN, otherwise), _step(_RETURN, action)]


def _step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)
