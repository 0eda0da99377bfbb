"""Results that outlast a job, each under the digest of all that decided it."""

import dataclasses
import hashlib
import os
import threading
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rl.errors import UsageError
from rl.paths import writing_to
from rl.problem import Problem
from rl.run_folder.durable import append_lines
from rl.run_folder.episodes import VerdictRecord
from rl.run_folder.stored_lines import checked, read_records
from rl.types import Verdict

FORMAT_VERSION = 1
VERDICTS = "verdicts.jsonl"
# In the details of a verdict that a problem can never give.
UNFIT = "unfit"
_WRITING = threading.Lock()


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
        with _WRITING, writing_to(self.path):
            line = {"format_version": FORMAT_VERSION, "key": key, "value": value}
            append_lines(self.path, [line])
        self[key] = value

    def verdict(self, key: str, *, even_passing: bool = False) -> Verdict | None:
        found = (
            checked(self[key], VerdictRecord, str(self.path)).restored() if key in self else None
        )
        return found if found and (even_passing or lasts(found)) else None

    def add_verdict(self, key: str, verdict: Verdict) -> None:
        self.add(key, dataclasses.asdict(verdict))


def lasts(verdict: Verdict) -> bool:
    """The others may be a busy machine's doing."""
    passing = verdict.status in ("not_judged", "timeout") or verdict.spoiled
    return not passing or UNFIT in verdict.details


def key_of(*parts: object) -> str:
    """The same on any machine."""
    return hashlib.sha256(ascii(list(map(_content, parts))).encode()).hexdigest()[:32]


def _content(part: object) -> object:
    """Neither a problem's place counts, nor a field that a later release adds."""
    if not isinstance(part, Problem):
        return part
    fields = ((x.name, getattr(part, x.name), x.default) for x in dataclasses.fields(part))
    return sorted(
        (name, value) for name, value, usual in fields if value != usual and name != "origin"
    )
