"""Results that outlast a job, each under the digest of all that decided it."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rl.errors import UsageError
from rl.paths import writing_to
from rl.problem import Problem
from rl.run_folder.durable import append_lines
from rl.run_folder.stored_lines import read_records

FORMAT_VERSION = 1
VERDICTS = "verdicts.jsonl"


class _Line(BaseModel):
    format_version: int
    key: str
    value: Any


class Kept(dict[str, Any]):
    """A file that only grows, so a job that is killed loses no more than its last line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            return
        if (text := path.read_bytes()) and not text.endswith(b"\n"):
            with writing_to(path):
                os.truncate(path, text.rfind(b"\n") + 1)
        for _, line in read_records(path, _Line):
            if line.format_version != FORMAT_VERSION:
                raise UsageError(
                    f"{path} has format {line.format_version}, which needs a newer kernelsmith."
                )
            self[line.key] = line.value

    def add(self, key: str, value: Any) -> None:
        with writing_to(self.path):
            line = {"format_version": FORMAT_VERSION, "key": key, "value": value}
            append_lines(self.path, [line])
        self[key] = value


def key_of(*parts: object) -> str:
    """The same on any machine, wherever a problem's file lies."""
    placeless = [dataclasses.replace(x, origin="") if isinstance(x, Problem) else x for x in parts]
    return hashlib.sha256(ascii(placeless).encode()).hexdigest()[:32]
