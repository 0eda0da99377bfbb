"""Framed messages, and file descriptors with them, over a Unix socket."""

import os
import pickle
import socket
import struct
import time
from collections.abc import Sequence
from typing import Any

_HEADER = struct.Struct("<I")


class FrameTooLarge(Exception):
    pass


class Channel:
    """Every wait raises `TimeoutError` at its limit, and `EOFError` if the other end is gone."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self.descriptors: list[int] = []
        """Received with the messages of `receive`. Whoever takes one closes it."""

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        one, other = socket.socketpair()
        return cls(one.detach()), cls(other.detach())

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()
        while self.descriptors:
            os.close(self.descriptors.pop())

    def send(
        self, message: Any, descriptors: Sequence[int] = (), timeout: float | None = None
    ) -> None:
        self.send_bytes(pickle.dumps(message), descriptors, timeout)

    def send_bytes(
        self, payload: bytes, descriptors: Sequence[int] = (), timeout: float | None = None
    ) -> None:
        frame = _HEADER.pack(len(payload)) + payload
        try:
            self._socket.settimeout(timeout)
            if descriptors:
                frame = frame[socket.send_fds(self._socket, [frame[:1]], descriptors) :]
            self._socket.sendall(frame)
        except ConnectionError as error:
            raise EOFError from error

    def receive(self, timeout: float | None = None) -> Any:
        """Unpickles, so the other end must be trusted."""
        return pickle.loads(self.receive_bytes(timeout, limit=2**32, with_descriptors=True))

    def receive_bytes(
        self, timeout: float | None, limit: int, with_descriptors: bool = False
    ) -> bytes:
        deadline = None if timeout is None else time.monotonic() + timeout
        (length,) = _HEADER.unpack(self._read(_HEADER.size, deadline, with_descriptors))
        if length > limit:
            raise FrameTooLarge
        return self._read(length, deadline, with_descriptors=False)

    def _read(self, length: int, deadline: float | None, with_descriptors: bool) -> bytes:
        data = bytearray()
        while len(data) < length:
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                raise TimeoutError
            try:
                self._socket.settimeout(left)
                if with_descriptors:
                    chunk, received, _, _ = socket.recv_fds(self._socket, length - len(data), 4)
                    self.descriptors += received
                else:
                    chunk = self._socket.recv(min(length - len(data), 1 << 20))
            except ConnectionError as error:
                raise EOFError from error
            if not chunk:
                raise EOFError
            data += chunk
        return bytes(data)
