"""Loads problems from Python files and folders of them."""

import functools
import os
import re
import sys
from pathlib import Path
from typing import Any

from rl.errors import ProblemError
from rl.paths import some_of
from rl.problem import Problem
from rl.tasks.folder_settings import FILE_NAME, FolderSettings, read_folder_settings
from rl.tasks.problem_source import read_source, require_constants, require_problem_format
from rl.tasks.public_suites import leveled_fields, suite_of
from rl.terminal import printable

LEVEL_FOLDER = re.compile(r"level_?([0-9]+)")
# Also as in "a.py.txt", which is how Notepad saves "a.py".
_LOOKS_MEANT = re.compile(r"\.(pyw?|ipynb|toml|parquet)\b(?!~)", re.IGNORECASE)


def load_file(path: Path) -> Problem:
    return _load(path, read_folder_settings(path.parent))


def load_files(paths: list[Path]) -> list[Problem]:
    folders = dict.fromkeys(path.parent for path in paths)
    settings = {folder: read_folder_settings(folder) for folder in folders}
    return [_load(path, settings[path.parent]) for path in paths]


def files_under(folder: Path, *suffixes: str) -> list[Path]:
    """At any depth, of the first suffix that has some. Whatever else looks meant is named."""
    files, passed_over = _walk(folder)
    kinds = ([path for path in files if path.suffix.lower() == suffix] for suffix in suffixes)
    used = next(filter(None, kinds), [])
    beside = {path.parent for path in used if not is_parquet(path)}
    settings = [path for path in files if path.name.lower() == FILE_NAME and path.parent in beside]
    passed_over += set(files) - {*used, *settings}
    if passed_over:
        _warn_once(
            f"{folder}: passing over {some_of(sorted(passed_over), folder)}. A problem is a .py "
            f'file, not under "_" or a linked folder; a {FILE_NAME} holds for the files beside it.'
        )
    return sorted(used)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _walk(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files that look like problems or their settings, and what is not looked into."""

    def refuse(error: OSError) -> None:
        raise ProblemError(f"{error.filename}: {error.strerror}.") from error

    files: list[Path] = []
    passed_over: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        for name in [*folders, *filter(_LOOKS_MEANT.search, names)]:
            path = Path(parent, name)
            if name.startswith((".", "__")):
                continue
            if name.startswith("_") or path.is_fifo() or (path.is_symlink() and path.is_dir()):
                passed_over.append(path)
            elif not path.is_dir():
                files.append(path)
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
    return files, passed_over


@functools.cache
def _warn_once(text: str) -> None:
    """A job loads its problems several times."""
    print(f"warning: {printable(text)}", file=sys.stderr)


def _load(path: Path, settings: FolderSettings) -> Problem:
    source, origin = read_source(path), str(path)
    require_problem_format(source, origin)
    problem = Problem(source=source, origin=origin, **_named_by(path) | settings.fields_of(path))
    sizes = {name for shape in problem.shapes + (problem.cpu_shapes or ()) for name in shape}
    if sizes:
        require_constants(source, origin, sizes)
    return problem


def _named_by(path: Path) -> dict[str, Any]:
    folder = path.parent.resolve()
    if match := LEVEL_FOLDER.fullmatch(folder.name):
        return leveled_fields(path.stem, int(match[1]), suite_of(folder))
    return {"id": path.stem}
