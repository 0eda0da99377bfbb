"""A search on the disk: a line for each reply that was paid for, and one for each verdict."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from rl.errors import UsageError
from rl.paths import writing_to
from rl.run_folder.durable import append_lines
from rl.run_folder.episodes import VerdictRecord
from rl.run_folder.stored_lines import checked
from rl.text_files import read_json_lines
from rl.types import Verdict

JOURNAL_VERSION = 1
_Count = Annotated[int, Field(ge=0)]


class Spent(BaseModel):
    """Over all starts of the search."""

    seconds: Annotated[float, Field(ge=0)] = 0.0
    requests: _Count = 0
    replies: _Count = 0
    tokens_read: _Count = 0
    tokens_written: _Count = 0
    estimated: _Count = 0
    """Replies whose tokens the server did not state."""

    @property
    def tokens(self) -> int:
        return self.tokens_read + self.tokens_written

    def in_words(self) -> str:
        text = f"The model read {self.tokens_read:,} tokens and wrote {self.tokens_written:,}."
        if self.estimated:
            text += f" Those of {self.estimated} replies are estimates, as the server gave none."
        if lost := self.requests - self.replies:
            text += f" {lost} of {self.requests} requests got no reply, and are not counted."
        return text


class _Line(BaseModel):
    spent: Spent
    piece: str = ""
    author: str = ""
    verdict: VerdictRecord | None = None


class Journal:
    def __init__(self, folder: Path) -> None:
        self._file, self.spent = folder / "journal.jsonl", Spent()
        self.earlier: dict[str, list[tuple[str, Verdict]]] = {}
        """Of each piece, the authors and verdicts of earlier starts."""
        if not self._file.exists():
            return
        with writing_to(self._file):  # A kill may have left half a line.
            os.truncate(self._file, self._file.read_bytes().rfind(b"\n") + 1)
        for number, value in read_json_lines(self._file):
            place = f"{self._file}, line {number}"
            if isinstance(value, dict) and value.get("version") != JOURNAL_VERSION:
                raise UsageError(
                    f"{place}: this release reads format {JOURNAL_VERSION} alone. Use the release "
                    "that wrote it, or another optimize.output."
                )
            line = checked(value, _Line, place)
            self.spent = line.spent
            if line.verdict:
                judged = line.author, line.verdict.restored()
                self.earlier.setdefault(line.piece, []).append(judged)

    @property
    def figures(self) -> dict[str, Any]:
        return self.spent.model_dump() if self.spent.requests else {}

    def add(self, piece: str, author: str, verdict: Verdict) -> None:
        self.save(piece=piece, author=author, verdict=dataclasses.asdict(verdict))

    def save(self, **more: Any) -> None:
        line = {"version": JOURNAL_VERSION, "spent": self.spent.model_dump(), **more}
        with writing_to(self._file):
            append_lines(self._file, [line])
