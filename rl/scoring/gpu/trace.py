"""Every kernel and copy that this process runs on the GPU, from any thread or stream, by CUPTI.

`torch.profiler` reads the same records, but takes about a second to start in each new process.
"""

import ctypes
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

_COPY, _FILL, _DRIVER_CALL, _RUNTIME_CALL, _KERNEL, _LABEL = 1, 2, 4, 5, 10, 39
# Labels are recorded only for calls that are traced themselves.
_KINDS = (_COPY, _FILL, _DRIVER_CALL, _RUNTIME_CALL, _KERNEL, _LABEL)
_LABEL_STACK = 5
_DEVICE_TO_HOST, _DEVICE_TO_DEVICE = 2, 8
_BUFFER_BYTES = 1 << 20
# The leading fields of CUpti_ActivityKernel, -Memcpy, -Memset and -ExternalCorrelation.
_KERNEL_RECORD = struct.Struct("6xH8xQQ16xI40xI8xQ")
_COPY_RECORD = struct.Struct("4xB3xQQQ8xII")
_LABEL_RECORD = struct.Struct("8xQI")

_Size = ctypes.c_size_t
_Request = ctypes.CFUNCTYPE(
    None, ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(_Size), ctypes.POINTER(_Size)
)
_Complete = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p, _Size, _Size)


@dataclass
class Activity:
    kind: Literal["kernel", "copy", "download", "other"]
    name: str
    start: int
    """Nanoseconds, by the GPU's clock."""
    end: int
    stream: int
    nbytes: int
    label: int
    """The innermost label under which it was launched, or 0."""
    registers: int = 0


class Trace:
    def __init__(self) -> None:
        self._library = ctypes.CDLL(_library_path())
        self._buffers: dict[int, Any] = {}
        self._filled: list[tuple[Any, int]] = []
        self._callbacks = (_Request(self._lend_buffer), _Complete(self._take_buffer))
        self._call("cuptiActivityRegisterCallbacks", *self._callbacks)

    def start(self) -> None:
        for kind in _KINDS:
            self._call("cuptiActivityEnable", kind)

    def stop(self) -> None:
        for kind in _KINDS:
            self._call("cuptiActivityDisable", kind)

    @contextmanager
    def labelled(self, label: int) -> Iterator[None]:
        self._call("cuptiActivityPushExternalCorrelationId", _LABEL_STACK, ctypes.c_uint64(label))
        try:
            yield
        finally:
            self._call("cuptiActivityPopExternalCorrelationId", _LABEL_STACK, None)

    def drain(self) -> list[Activity]:
        """What has run since the last call, in the order in which it started."""
        torch.cuda.synchronize()
        self._call("cuptiActivityFlushAll", 1)
        filled, self._filled = self._filled, []
        labels: dict[int, int] = {}
        found: list[tuple[int, Activity]] = []
        for kind, record in self._records(filled):
            if kind == _LABEL:
                label, call = _LABEL_RECORD.unpack(ctypes.string_at(record, _LABEL_RECORD.size))
                labels[call] = label
            elif kind == _KERNEL:
                found.append(_kernel(record))
            elif kind in (_COPY, _FILL):
                found.append(_copy(record, is_fill=kind == _FILL))
        for call, activity in found:
            activity.label = labels.get(call, 0)
        return sorted((activity for _, activity in found), key=lambda activity: activity.start)

    def _records(self, filled: list[tuple[Any, int]]) -> Iterator[tuple[int, int]]:
        for buffer, length in filled:
            record = ctypes.c_void_p()
            cursor, size = ctypes.byref(record), _Size(length)
            while self._library.cuptiActivityGetNextRecord(buffer, size, cursor) == 0:
                assert record.value
                yield ctypes.c_uint32.from_address(record.value).value, record.value

    def _lend_buffer(self, address: Any, size: Any, max_records: Any) -> None:
        buffer = (ctypes.c_uint64 * (_BUFFER_BYTES // 8))()
        self._buffers[ctypes.addressof(buffer)] = buffer
        address[0], size[0], max_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _take_buffer(
        self, _context: int, _stream: int, address: int, _size: int, used: int
    ) -> None:
        self._filled.append((self._buffers.pop(address), used))

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUPTI status {status}. Is a profiler attached?")


def _kernel(record: int) -> tuple[int, Activity]:
    fields = _KERNEL_RECORD.unpack(ctypes.string_at(record, _KERNEL_RECORD.size))
    registers, start, end, stream, call, name = fields
    text = ctypes.string_at(name).decode(errors="replace") if name else ""
    return call, Activity("kernel", text, start, end, stream, 0, 0, registers)


def _copy(record: int, is_fill: bool) -> tuple[int, Activity]:
    fields = _COPY_RECORD.unpack(ctypes.string_at(record, _COPY_RECORD.size))
    direction, nbytes, start, end, stream, call = fields
    activity = Activity("other", "", start, end, stream, nbytes, 0)
    if not is_fill and direction in (_DEVICE_TO_HOST, _DEVICE_TO_DEVICE):
        activity.kind = "download" if direction == _DEVICE_TO_HOST else "copy"
    return call, activity


def _library_path() -> str:
    """The copy that torch has loaded: a process can have only one."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        if "libcupti.so" in line:
            return line.split(maxsplit=5)[5]
    return f"libcupti.so.{str(torch.version.cuda).partition('.')[0]}"
