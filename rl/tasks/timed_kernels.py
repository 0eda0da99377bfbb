"""Kernels that earlier runs have timed, for a prompt to show side by side."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rl.config.tasks import TasksConfig
from rl.errors import UsageError
from rl.paths import user_path
from rl.problem import Problem
from rl.tasks.suites import gemm, gptq
from rl.tasks.suites.scheduled import kind_of, shapes_of
from rl.text_files import read_json_lines

# For each problem, the seconds of each kernel.
_Times = Mapping[str, Mapping[str, float]]


class TimedKernel(NamedTuple):
    problem: str
    code: str
    seconds: float


def timed_kernels(problem: Problem, settings: TasksConfig) -> list[TimedKernel]:
    """The slowest first. A product that has none gets those of the nearest shape of its kind."""
    files = [_read(*_located(source)) for source in settings.timed_kernels]
    known = {id for times in files for id in times}
    if not (id := problem.id if problem.id in known else _nearest(problem, known)):
        return []
    merged = {code: seconds for times in files for code, seconds in times.get(id, {}).items()}
    ranked = sorted(merged, key=merged.__getitem__)
    gaps = max(settings.timed_kernels_shown - 1, 1)
    shown = range(settings.timed_kernels_shown)
    places = sorted({each * (len(ranked) - 1) // gaps for each in shown}, reverse=True)
    return [TimedKernel(id, ranked[place], merged[ranked[place]]) for place in places]


def _nearest(problem: Problem, known: set[str]) -> str | None:
    if (kind := kind_of(problem)) is None:
        return None
    shape, distances = shapes_of(problem)[0], {}
    for id in sorted(known):
        if (other := _sized(id)) and kind_of(other) == kind:
            pairs = zip(shape, shapes_of(other)[0], strict=True)
            distances[id] = sum(math.log2(ours / theirs) ** 2 for ours, theirs in pairs)
    return min(distances, key=distances.__getitem__, default=None)


@functools.lru_cache(maxsize=4096)
def _sized(id: str) -> Problem | None:
    return gemm.problem_named(id) or gptq.problem_named(id)


def _located(source: str) -> tuple[Path, int]:
    path = user_path(source)
    if not (file := path / "episodes.jsonl" if path.is_dir() else path).is_file():
        raise UsageError(
            f'tasks.timed_kernels: "{source}" is neither a run nor a file of episodes.'
        )
    return file, file.stat().st_mtime_ns


@functools.lru_cache(maxsize=16)
def _read(file: Path, written: int) -> _Times:
    times: dict[str, dict[str, float]] = defaultdict(dict)
    for number, episode in read_json_lines(file, lambda unfinished: None):
        try:
            for verdict in (turn["verdict"] for turn in episode["turns"]):
                if verdict["status"] == "correct" and verdict.get("speedup") and verdict["code"]:
                    timings = verdict["details"]["timings"]
                    seconds = math.fsum(each["candidate"]["seconds"] for each in timings)
                    times[str(episode["task"])][str(verdict["code"])] = seconds
        except (KeyError, TypeError):
            raise UsageError(
                f"{file}, line {number}: not an episode of a kernel problem."
            ) from None
    if not times:
        raise UsageError(f"tasks.timed_kernels: {file} holds no kernel that a GPU has timed.")
    return times
