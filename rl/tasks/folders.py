"""Loads problems from Python files and folders of them."""

import os
import re
from pathlib import Path
from typing import Any

from rl.errors import ProblemError
from rl.problem import Problem
from rl.tasks.folder_settings import FolderSettings, read_folder_settings
from rl.tasks.problem_source import read_source, require_constants, require_problem_format
from rl.tasks.public_suites import leveled_fields, suite_of

_LEVEL_FOLDER = re.compile(r"level_?([0-9]+)")


def load_file(path: Path) -> Problem:
    return _load(path, read_folder_settings(path.parent))


def load_files(paths: list[Path]) -> list[Problem]:
    folders = dict.fromkeys(path.parent for path in paths)
    settings = {folder: read_folder_settings(folder) for folder in folders}
    return [_load(path, settings[path.parent]) for path in paths]


def files_under(folder: Path, suffix: str) -> list[Path]:
    """Files at any depth, but for those whose name or folder starts with "." or "_"."""

    def refuse(error: OSError) -> None:
        raise ProblemError(f"{error.filename}: {error.strerror}.") from error

    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = filter(_is_visible, folders)
        found += [Path(parent, name) for name in filter(_is_visible, names)]
    return [path for path in found if path.suffix == suffix]


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "_"))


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
    if match := _LEVEL_FOLDER.fullmatch(folder.name):
        return leveled_fields(path.stem, int(match[1]), suite_of(folder))
    return {"id": path.stem}
