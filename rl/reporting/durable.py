"""Writes that are on the disk when they return."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rl.reporting.strict_json import strict_json


def write_whole(path: Path, text: str) -> None:
    """A crash cannot leave the file half written."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def append_lines(path: Path, records: Iterable[dict[str, Any]]) -> None:
    with path.open("a", encoding="ascii") as file:
        file.writelines(strict_json(record) + "\n" for record in records)
        file.flush()
        os.fsync(file.fileno())
