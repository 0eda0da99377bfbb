"""Short digests of content, which are the same in every process."""

import datetime
import enum
import functools
import hashlib
import numbers
import re
import sys
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_LENGTH = 16
# A file this large cannot be written twice within one tick of the file system's clock.
_LARGE = 64 << 20
_PLAIN = (type(None), str, bytes, numbers.Number, enum.Enum, range, datetime.date, re.Pattern)
# By which dataclasses, pydantic, attrs and msgspec list a class's fields.
_FIELD_LISTS = (
    "__dataclass_fields__",
    "__pydantic_fields__",
    "__attrs_attrs__",
    "__struct_fields__",
)
_INSTALLED = {"site-packages", "dist-packages"}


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
    """Of data, also in the public attributes of the user's own classes. Any other object, such as
    a client or a lock, counts by its class alone."""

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
        if isinstance(value, list | tuple | deque):
            return list(map(self.of, value))
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        kind = type(value)
        if hasattr(kind, "tolist"):
            return self.of(value.tolist())
        if hasattr(kind, "to_numpy"):
            return self.of(value.to_numpy())
        if kind.__module__.startswith("sympy."):
            return str(value)
        # Settings have a check of their own, which knows those that may change.
        holds_data = kind is SimpleNamespace or any(hasattr(kind, each) for each in _FIELD_LISTS)
        if holds_data and not kind.__module__.startswith("rl.config."):
            return kind.__qualname__, self.of(attributes(value))
        if _is_the_users(kind):
            public = {key: each for key, each in attributes(value).items() if key[:1] != "_"}
            return kind.__qualname__, self.of(public)
        return kind.__qualname__


def _is_the_users(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    file = Path(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
    return not (package == "rl" or package in sys.stdlib_module_names or _INSTALLED & {*file.parts})


def attributes(value: Any) -> dict[str, Any]:
    slots = (name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()))
    names = (*getattr(value, "__dict__", ()), *getattr(value, "_fields", ()), *slots)
    names += tuple(getattr(value, "__pydantic_extra__", None) or ())
    return {name: getattr(value, name, None) for name in names if not name.startswith("__")}


def _spelt(value: Any) -> str:
    if isinstance(value, numbers.Rational):  # Python refuses to print thousands of digits.
        return f"{value.numerator:#x}/{value.denominator:#x}"
    return repr(value)
