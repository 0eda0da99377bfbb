"""`problems.toml`: how the problems of one folder are judged, kept out of what the model sees."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args, get_type_hints

from rl.errors import ProblemError, UsageError, did_you_mean
from rl.problem import Problem
from rl.text_files import read_toml

FILE_NAME = "problems.toml"
FORMAT_VERSION = 1


def _is_shapes(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(each) is dict for each in value)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(type(each) is str for each in value)


def _one_of(names: tuple[str, ...]) -> tuple[str, Callable[[Any], bool]]:
    return "one of " + ", ".join(f'"{name}"' for name in names), names.__contains__


def _choices(name: str) -> tuple[str, ...]:
    literal, _none = get_args(get_type_hints(Problem)[name])
    return get_args(literal)


MODES, DTYPES = _choices("mode"), _choices("dtype")
_SHAPES = ("a list of tables, such as [{ rows = 64, columns = 1000 }]", _is_shapes)
_FLAG = ("true or false", lambda value: type(value) is bool)

# The fields of `Problem` that a folder may set: what each must be, in words and as a test.
_FIELDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "level": ("a whole number, 0 or more", lambda value: type(value) is int and value >= 0),
    "shapes": _SHAPES,
    "cpu_shapes": _SHAPES,
    "allow_tf32": _FLAG,
    "exact_on_binary": _FLAG,
    "library_ops": ('a list of names, such as ["convolution"]', _is_names),
    "reward_preset": ("the name of a preset", lambda value: type(value) is str),
    "mode": _one_of(MODES),
    "dtype": _one_of(DTYPES),
}


@dataclass(frozen=True)
class FolderSettings:
    defaults: dict[str, Any] = field(default_factory=dict)
    by_problem: dict[str, dict[str, Any]] = field(default_factory=dict)

    def fields_of(self, file: Path) -> dict[str, Any]:
        return self.defaults | self.by_problem.get(file.stem, {})


def read_folder_settings(folder: Path) -> FolderSettings:
    files = sorted(folder.glob("*"))
    found = [file for file in files if file.name.lower() == FILE_NAME]
    if not found:
        return FolderSettings()
    path, *others = found
    if others:
        raise ProblemError(f"{folder} has both {path.name} and {others[0].name}. Keep one.")
    try:
        document = read_toml(path)
    except UsageError as error:
        raise ProblemError(str(error)) from None
    if document.pop("version", None) != FORMAT_VERSION:
        raise ProblemError(f"{path} must start with `version = {FORMAT_VERSION}`.")
    tables = document.pop("problem", {})
    if not isinstance(tables, dict) or not all(type(each) is dict for each in tables.values()):
        raise ProblemError(f"{path}: give each problem a table of its own, as [problem.NAME].")
    stems = [file.stem for file in files if file.suffix.lower() == ".py"]
    for stem in tables:
        if stem not in stems:
            raise ProblemError(f"{path}: there is no {stem}.py.{did_you_mean(stem, stems)}")
    return FolderSettings(
        _fields(document, path), {stem: _fields(table, path) for stem, table in tables.items()}
    )


def _fields(table: dict[str, Any], path: Path) -> dict[str, Any]:
    for key, value in table.items():
        if key not in _FIELDS:
            hint = did_you_mean(key, [*_FIELDS, "problem"])
            raise ProblemError(f'{path}: unknown key "{key}".{hint}')
        description, is_valid = _FIELDS[key]
        if not is_valid(value):
            raise ProblemError(f"{path}: {key} = {value!r:.80} must be {description}.")
    return {key: tuple(value) if type(value) is list else value for key, value in table.items()}
