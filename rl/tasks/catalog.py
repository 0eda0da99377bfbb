"""Finds problems by source, level and id. It imports no torch and runs no problem's code."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from rl.errors import MissingLevel, ProblemError, did_you_mean
from rl.paths import user_path
from rl.problem import Problem
from rl.tasks import folders, fragments, generated, level0, parquet
from rl.tasks.problem_source import require_problem_format
from rl.tasks.public_suites import KERNELBENCH, problem_folder
from rl.tasks.suites import core, gemm, gptq

BUILT_IN_SUITES = {
    "core": core.problems,
    "level0": level0.problems,
    "gemm": gemm.problems,
    "gptq": gptq.problems,
}
# Suites that make a problem of any size from its id, beyond those that they list.
_ANY_SIZE = {"gemm": gemm.problem_named, "gptq": gptq.problem_named}

HUB_PREFIX = "hf:"
_ALIASES = {KERNELBENCH: f"{HUB_PREFIX}ScalingIntelligence/KernelBench"}

Source = str | os.PathLike[str]
ProblemLike = Source | Problem


def load_problems(
    sources: Source | Sequence[Source],
    levels: int | Sequence[int] = (),
    ids: str | Sequence[str] = (),
) -> list[Problem]:
    """The problems of all sources, in a fixed order, narrowed to `levels` and `ids` if given.

    A source is a built-in suite's name, a Python or Parquet file, a folder of either, a checkout
    of KernelBench or kernrl, "hf:OWNER/NAME", "generated/SPLIT:COUNT[:SEED]" or
    "fragments/LIBRARY[:MODELS]". An id may hold the wildcards `*` and `?`.
    """
    if isinstance(sources, str) and "\n" in sources:
        return [find_problem(sources)]
    named = [sources] if isinstance(sources, str | os.PathLike) else sources or ()
    names = [os.fspath(source) for source in named]
    levels = [levels] if isinstance(levels, int) else levels
    if not names:
        raise ProblemError(f"no source of problems is named. {_source_advice()}")
    problems = [problem for source in names for problem in _load_source(source)]
    if ids:
        problems = _with_ids(problems, [ids] if isinstance(ids, str) else ids, names)
    if levels:
        problems = _at_levels(problems, levels, names)
    return _each_once(problems)


def find_problem(id_or_path: ProblemLike) -> Problem:
    """One problem, by a built-in id, the path of its file, "SOURCE:ID", or its source itself."""
    if isinstance(id_or_path, Problem):
        return id_or_path
    if not isinstance(id_or_path, str | os.PathLike):
        kind = type(id_or_path).__name__
        raise ProblemError(f"a problem is an id, a path, its source or a Problem, not a {kind}.")
    if isinstance(id_or_path, str) and "\n" in id_or_path:
        require_problem_format(id_or_path, "<problem>")
        return Problem("problem", id_or_path)
    id_or_path = os.fspath(id_or_path)
    path = _as_path(id_or_path)
    if path.is_file() and not folders.is_parquet(path):
        return folders.load_file(path)
    source, _, name = id_or_path.rpartition(":")
    if not source:
        if path.suffix.lower() == ".py" or (len(path.parts) > 1 and not path.exists()):
            raise ProblemError(f"{path} does not exist.{_nearest_sibling(path)}")
        return _find_built_in(name)
    first, *others = load_problems([source], ids=[name])
    if others:
        raise ProblemError(f'"{name}" matches {len(others) + 1} problems of {source}. Name one.')
    return first


def _find_built_in(name: str) -> Problem:
    for problem_named in (*_ANY_SIZE.values(), generated.problem_named):
        if problem := problem_named(name):
            return problem
    known: dict[str, Problem] = {}
    for suite in BUILT_IN_SUITES:
        known |= {problem.id: problem for problem in _load_source(suite)}
        if name in known:
            return known[name]
    if name in BUILT_IN_SUITES or _as_path(name).exists():
        raise ProblemError(f'"{name}" is not one problem. Name one in it as {name}:ID.')
    if re.match(r"L[1-9][0-9]*_", name):
        hint = f" For a problem of KernelBench or kernrl, write CHECKOUT:{name}."
    else:
        hint = did_you_mean(name, known) or " `kernelsmith tasks list` shows them all."
    raise ProblemError(f'no built-in problem is called "{name}".{hint}')


def _load_source(source: str) -> list[Problem]:
    if source in BUILT_IN_SUITES:
        return BUILT_IN_SUITES[source]()
    path = _as_path(source)
    if source and path.exists():
        problems = _load_path(path)
    elif source.partition("/")[0] == generated.SUITE:
        problems = generated.load_source(source)
    elif source.partition("/")[0] == fragments.SUITE:
        problems = fragments.load_source(source)
    elif (hub_name := _ALIASES.get(source, source)).startswith(HUB_PREFIX):
        problems = parquet.load_hub_dataset(hub_name.removeprefix(HUB_PREFIX))
    else:
        hint = did_you_mean(source, [*BUILT_IN_SUITES, *_ALIASES]) or _nearest_sibling(path)
        hint = hint or f" {_source_advice()}"
        raise ProblemError(f'"{source}" is no suite, file or folder.{hint}')
    if not problems:
        raise ProblemError(f"{source} holds no problems: no Python file and no Parquet row.")
    return sorted(problems, key=lambda problem: (problem.level, _natural_order(problem.id)))


def _load_path(path: Path) -> list[Problem]:
    files = [path]
    if path.is_dir():
        files = folders.files_under(problem_folder(path), ".py", parquet.SUFFIX)
    if not any(map(folders.is_parquet, files)):
        return folders.load_files(files)
    return [problem for table in files for problem in parquet.load_parquet(table)]


def _with_ids(problems: list[Problem], ids: Sequence[str], sources: Sequence[str]) -> list[Problem]:
    makers = [_ANY_SIZE[source] for source in sources if source in _ANY_SIZE]
    chosen: list[Problem] = []
    for name in ids:
        matches = (
            [problem for problem in problems if problem.id == name]
            or [problem for problem in problems if fnmatchcase(problem.id, name)]
            or [problem for make in makers if (problem := make(name))]
        )
        if not matches:
            hint = did_you_mean(name, (problem.id for problem in problems))
            raise ProblemError(f'no problem of {", ".join(sources)} is called "{name}".{hint}')
        chosen += matches
    return chosen


def _at_levels(
    problems: list[Problem], levels: Sequence[int], sources: Sequence[str]
) -> list[Problem]:
    present = sorted({problem.level for problem in problems})
    if absent := [level for level in levels if level not in present]:
        raise MissingLevel(
            f"no chosen problem of {', '.join(sources)} is at level {absent[0]}. "
            f"Their levels are {', '.join(map(str, present))}."
        )
    return [problem for problem in problems if problem.level in levels]


def _each_once(problems: list[Problem]) -> list[Problem]:
    by_id: dict[str, Problem] = {}
    for problem in problems:
        first = by_id.setdefault(problem.id, problem)
        if first != replace(problem, origin=first.origin, suite=first.suite, level=first.level):
            raise ProblemError(
                f'two different problems are called "{problem.id}": {first.origin} and '
                f"{problem.origin}. Rename one, or leave it out."
            )
    return list(by_id.values())


def _as_path(text: str) -> Path:
    try:
        path = user_path(text)
        path.exists()
    except (OSError, RuntimeError) as error:
        raise ProblemError(f'"{text:.80}" cannot be used as a path: {error!s:.80}') from error
    return path


def _nearest_sibling(path: Path) -> str:
    return did_you_mean(path.name, (sibling.name for sibling in path.parent.glob("*")))


def _natural_order(name: str) -> list[str | int]:
    """Sorts L1_2 ahead of L1_10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _source_advice() -> str:
    names = [
        *BUILT_IN_SUITES,
        *_ALIASES,
        f"{generated.SUITE}/train:COUNT",
        f"{fragments.SUITE}/LIBRARY",
    ]
    return f"Name a path, or one of: {', '.join(names)}."
