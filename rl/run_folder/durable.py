"""Writes that are on the disk when they return."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from rl.errors import UsageError
from rl.paths import writing_to
from rl.run_folder.strict_json import strict_json


def write_whole(path: Path, text: str) -> None:
    """A crash cannot leave the file half written."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


@contextmanager
def sole_use(folder: Path) -> Iterator[None]:
    """Creates the folder, and keeps every other job out of it."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("a")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another run is using {folder}.") from None
        yield


def rename(source: Path, target: Path) -> None:
    """Of a folder whose files are on the disk already."""
    _sync_folder(source)
    source.rename(target)
    _sync_folder(target.parent)


def append_lines(path: Path, records: Iterable[dict[str, Any]]) -> None:
    with path.open("a", encoding="ascii") as file:
        file.writelines(strict_json(record) + "\n" for record in records)
        file.flush()
        os.fsync(file.fileno())


def unused_path(folder: Path, pattern: str) -> Path:
    places = (folder / pattern.format(number) for number in count(1))
    return next(place for place in places if not place.exists())


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems refuse.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
