"""Short digests of content, which are the same in every process."""

import dataclasses
import datetime
import enum
import functools
import hashlib
import numbers
import re
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_LENGTH = 16
# A file this large cannot be written twice within one tick of the file system's clock.
_LARGE = 64 << 20
_PLAIN = (type(None), str, bytes, numbers.Number, enum.Enum, range, datetime.date, re.Pattern)


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:_LENGTH]


def file_digest(path: Path) -> str:
    status = path.stat()
    if status.st_size < _LARGE:
        return _read(path)
    return _read_once(path.resolve(), status.st_ino, status.st_size, status.st_ctime_ns)


def _read(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_LENGTH]


@functools.lru_cache(maxsize=1024)
def _read_once(path: Path, *state: int) -> str:
    return _read(path)


class DataDigests:
    """Of plain data. Any other object, such as a client or a lock, counts by its class alone."""

    def __init__(self) -> None:
        # Many tasks may share one table. Each value is kept, so that its id is not used again.
        self._known: dict[int, tuple[Any, str]] = {}

    def of(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            return text_digest(_spelt(value))
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"
            self._known[id(value)] = value, text_digest(repr(self._parts(value)))
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return sorted((self.of(key), self.of(each)) for key, each in value.items())
        if isinstance(value, list | tuple):
            return list(map(self.of, value))
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        kind = type(value)
        if hasattr(kind, "tolist"):
            return self.of(value.tolist())
        # Settings have a check of their own, which knows those that may change.
        holds_data = dataclasses.is_dataclass(kind) or kind is SimpleNamespace
        if holds_data and not kind.__module__.startswith("rl.config."):
            return self.of(attributes(value))
        return kind.__qualname__


def attributes(value: Any) -> dict[str, Any]:
    slots = (name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()))
    names = (*getattr(value, "__dict__", ()), *getattr(value, "_fields", ()), *slots)
    return {name: getattr(value, name, None) for name in names if not name.startswith("__")}


def _spelt(value: Any) -> str:
    if isinstance(value, numbers.Rational):  # Python refuses to print thousands of digits.
        return f"{value.numerator:#x}/{value.denominator:#x}"
    return repr(value)
