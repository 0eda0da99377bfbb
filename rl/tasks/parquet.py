"""Loads problems from Parquet files laid out as KernelBench's data set is, local or on the hub."""

from pathlib import Path
from typing import Any

from rl.data_rows import read_rows
from rl.errors import ProblemError, UsageError
from rl.problem import Problem
from rl.tasks.problem_source import require_problem_format
from rl.tasks.public_suites import KERNELBENCH, leveled_fields

SUFFIX = ".parquet"
_COLUMNS = {"code": str, "level": int, "name": str, "problem_id": int}


def load_parquet(path: Path) -> list[Problem]:
    try:
        rows = list(read_rows(path))
    except UsageError as error:
        raise ProblemError(str(error)) from None
    for _, first in rows[:1]:
        if missing := [column for column in _COLUMNS if column not in first]:
            raise ProblemError(
                f'{path} has no column "{missing[0]}". It needs {", ".join(_COLUMNS)}, '
                f"and has {', '.join(first)}."
            )
    return [_problem(row, place) for place, row in rows]


def load_hub_dataset(repository: str) -> list[Problem]:
    folder = download_dataset(repository, [f"*{SUFFIX}"], instead="a checkout or a Parquet file")
    files = sorted(folder.rglob(f"*{SUFFIX}"))
    return [problem for path in files for problem in load_parquet(path)]


def download_dataset(repository: str, patterns: list[str], instead: str) -> Path:
    """`instead` is what the user could name if the download fails."""
    from huggingface_hub import snapshot_download

    try:
        # Without a network this answers from the cache.
        folder = snapshot_download(repository, repo_type="dataset", allow_patterns=patterns)
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        cause = str(error).strip().partition("\n")[0]
        raise ProblemError(
            f'the data set "{repository}" could not be downloaded ({cause}). '
            f"Name {instead} instead."
        ) from error
    return Path(folder)


def _problem(row: dict[str, Any], origin: str) -> Problem:
    for column, kind in _COLUMNS.items():
        if type(row[column]) is not kind:
            raise ProblemError(f"{origin}: {column} = {row[column]!r:.40} is no {kind.__name__}.")
    require_problem_format(row["code"], origin)
    number = f"{row['problem_id']}_"
    name = number + row["name"].removesuffix(".py").removeprefix(number)
    fields = leveled_fields(name, row["level"], KERNELBENCH)
    return Problem(source=row["code"], origin=origin, **fields)
