import contextlib
import os
import socket

_given = set()


def free_port(host):
    """Below those that the system hands out, as a run's own listener could get one of them."""
    first = 24000 + os.getpid() % 80 * 100
    for port in range(first, first + 100):
        with contextlib.suppress(OSError), socket.create_server((host, port)):
            if port not in _given:
                _given.add(port)
                return port
    raise AssertionError("no port is free")
