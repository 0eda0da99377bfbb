"""The folder of a table. It holds all that judging needs, so it may be copied anywhere."""

from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel

from rl.errors import UsageError
from rl.paths import require_no_file_in_the_way, user_path
from rl.problem import Problem
from rl.run_folder.durable import write_whole
from rl.run_folder.kept import VERDICTS, Kept, key_of
from rl.run_folder.stored_lines import checked
from rl.text_files import read_json
from rl.types import Reply

FORMAT_VERSION = 1
PLAN = "table.json"
Column = Literal["raw", "flat", "fragments"]


class Parts(BaseModel):
    """A problem as calls of smaller ones."""

    problem: Problem
    """At the sizes that it was cut at."""
    forward: str
    """The source of `forward(model, tensors)`, which calls each fragment by its id."""
    fragments: list[Problem]
    teacher: list[str | None]
    """Its kernel for each."""


class Posed(BaseModel):
    problem: Problem
    parts: dict[Column, Parts] = {}
    fault: str | None = None
    """Why it has no parts."""

    def asked(self, column: Column) -> list[Problem]:
        if column == "raw":
            return [self.problem]
        return self.parts[column].fragments if column in self.parts else []


class Row(BaseModel):
    name: str
    key: str
    """Of the model and the way that it is sampled."""
    trained_on: int | None = None


class Plan(BaseModel):
    format_version: int = FORMAT_VERSION
    full_size: bool = True
    samples: int = 1
    problems: list[str] = []
    """Their keys."""
    rows: list[Row] = []

    def replies_in(self, column: Column) -> int:
        return self.samples if column == "fragments" else 1


class _Replies(BaseModel):
    replies: list[Reply]


class TableFolder:
    """For the one job that has `sole_use` of it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems, self.replies, self.verdicts = (
            Kept(path / name) for name in ("problems.jsonl", "replies.jsonl", VERDICTS)
        )

    @property
    def plan(self) -> Plan:
        return _plan_in(self.path)

    def write_plan(self, plan: Plan) -> None:
        write_whole(self.path / PLAN, plan.model_dump_json())

    def posed(self, key: str) -> Posed:
        return checked(self._found(self.problems, key), Posed, str(self.problems.path))

    def asked(self, plan: Plan) -> list[tuple[Problem, int]]:
        """All that a model is asked, each with the number of its replies."""
        return [
            (piece, plan.replies_in(column))
            for posed in map(self.posed, plan.problems)
            for column in get_args(Column)
            for piece in posed.asked(column)
        ]

    def has_replies(self, row: Row, problem: Problem, count: int) -> bool:
        return key_of(row.key, problem, count) in self.replies

    def replies_to(self, row: Row, problem: Problem, count: int) -> list[Reply]:
        found = self._found(self.replies, key_of(row.key, problem, count))
        return checked(found, _Replies, str(self.replies.path)).replies

    def add_replies(self, row: Row, problem: Problem, count: int, replies: list[Reply]) -> None:
        about = {"row": row.name, "problem": problem.id}
        stored = _Replies(replies=replies).model_dump()
        self.replies.add(key_of(row.key, problem, count), about | stored)

    def _found(self, kept: Kept, key: str) -> object:
        if key not in kept:
            raise UsageError(
                f"{kept.path} is incomplete. Run the command that began it again, with the models."
            )
        return kept[key]


def require_table_folder(shown: str) -> Path:
    """A new one, or that of a table."""
    require_no_file_in_the_way("table.output_dir", shown)
    path = user_path(shown).absolute()
    if (path / PLAN).is_file():
        _plan_in(path)
    elif any(path.glob("[!.]*")):
        raise UsageError(f"{shown} holds files that are no table. Choose another table.output_dir.")
    return path


def _plan_in(folder: Path) -> Plan:
    stored = read_json(file := folder / PLAN)
    if not isinstance(stored, dict) or "format_version" not in stored:
        raise UsageError(f"{file} is not the plan of a table. Choose another folder.")
    if (version := stored["format_version"]) != FORMAT_VERSION:
        raise UsageError(f"{file} has format {version}, which needs a newer kernelsmith.")
    return checked(stored, Plan, str(file))
