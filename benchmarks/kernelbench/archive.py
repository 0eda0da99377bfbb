"""A table's replies and verdicts, small enough to publish, and without the benchmark's own text."""

import lzma
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from rl.config.root import Config
from rl.errors import UsageError
from rl.interrupts import run_interruptibly
from rl.paths import user_path
from rl.problem import Problem
from rl.run_folder.durable import sole_use
from rl.run_folder.kept import key_of
from rl.run_folder.progress import Progress
from rl.run_folder.table import PLAN, Plan, TableFolder
from rl.types import Reply
from rl.workflows.table.job import check_table, pose_table
from rl.workflows.table.judging import files_among

# In pieces. A number stands for a line of the benchmark, as replies repeat those.
_File = list[str | int]
_FOLDERS = re.compile(r"(?<![\w.)\]])/(?:[\w.+-]+/)+")


class _Archive(BaseModel):
    format_version: Literal[1] = 1
    plan: Plan
    files: dict[str, list[list[_File] | None]]
    """By what was asked, and then for each row. None where the prompt was too long."""
    verdicts: dict[str, Any]


class _Lines:
    def __init__(self, folder: TableFolder) -> None:
        sources = (folder.posed(key).problem.source for key in folder.plan.problems)
        self._texts = sorted({line.strip() for x in sources for line in x.split("\n")} - {""})
        self._numbers = {text: at for at, text in enumerate(self._texts)}

    def packed(self, problem: Problem, replies: list[Reply]) -> list[_File] | None:
        files = files_among(problem, replies)
        packed = [
            [x for line in file.splitlines(True) for x in self._pieces(line)] for file in files
        ]
        if files_among(problem, self.replies(packed)) != files:
            raise UsageError(f"a reply to {problem.id} would not be read back as it is.")
        return packed if replies else None

    def replies(self, files: list[_File] | None) -> list[Reply]:
        if files is None:
            return []
        pieces = ([self._texts[x] if isinstance(x, int) else x for x in file] for file in files)
        return [Reply("".join(each)) for each in pieces] or [Reply("")]

    def _pieces(self, line: str) -> _File:
        if (text := line.strip()) not in self._numbers:
            return [line]
        before, _, after = line.partition(text)
        return [before, self._numbers[text], after]


def pack(path: Path, target: Path) -> None:
    """Of the replies it keeps what is judged: their distinct files."""
    folder = TableFolder(path)
    if not (plan := folder.plan).rows:
        raise UsageError(f"{path} holds no model's replies.")
    lines = _Lines(folder)
    files = {
        key_of(*each): [lines.packed(each[0], folder.replies_to(row, *each)) for row in plan.rows]
        for each in folder.asked(plan)
    }
    # A fault names files of the machine that judged.
    verdicts = {
        key: verdict | {"feedback": _FOLDERS.sub("", verdict["feedback"])}
        for key, verdict in folder.verdicts.items()
    }
    archive = _Archive(plan=plan, files=files, verdicts=verdicts)
    target.write_bytes(lzma.compress(archive.model_dump_json().encode(), preset=9))


def unpack(source: Path, config: Config, *, verdicts: bool) -> Path:
    """Cuts the problems of `[table]` again, into a new folder for `kernelsmith rescore`."""
    archive = _Archive.model_validate_json(lzma.decompress(source.read_bytes()))
    path, progress = user_path(config.table.output_dir).absolute(), Progress(stderr=True)
    unused = not any(path.glob("[!.]*"))
    if path.is_file() or not (
        unused or ((path / PLAN).exists() and not TableFolder(path).plan.rows)
    ):
        raise UsageError(f"{path} is in use. Choose a new folder.")
    with sole_use(path):
        folder = TableFolder(path)
        with progress.live():
            plan = run_interruptibly(pose_table(config, check_table(config), folder, progress))
        _fill(folder, plan, archive, verdicts)
    return path


def _fill(folder: TableFolder, plan: Plan, archive: _Archive, verdicts: bool) -> None:
    folder.write_plan(plan)
    asked = {key_of(*each): each for each in folder.asked(plan)}
    if differing := len(asked.keys() ^ archive.files.keys()):
        raise UsageError(
            f"{differing} problems and fragments are not those that were replied to. Check out the "
            "commits of KernelBench and of kernelsmith that docs/figures.md names."
        )
    lines = _Lines(folder)
    for key, (problem, count) in asked.items():
        for row, files in zip(archive.plan.rows, archive.files[key], strict=True):
            folder.add_replies(row, problem, count, lines.replies(files))
    for key, verdict in archive.verdicts.items() if verdicts else ():
        folder.verdicts.add(key, verdict)
    folder.write_plan(plan.model_copy(update={"rows": archive.plan.rows}))
