"""What the sweep reads from a run of `kernelsmith learn`."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple, cast

from rl.evaluation.speed import first_speedups
from rl.evaluation.stored import episodes_file, read_groups
from rl.forms.schedule import Form, Schedule
from rl.problem import Problem
from rl.run_folder.episodes import read_episodes
from rl.run_folder.folder import EPISODES, EVALUATIONS
from rl.run_folder.records import EvalRecord
from rl.run_folder.stored_lines import read_records
from rl.scoring.stored_timings import timings_in
from rl.scoring.twins import essence
from rl.tasks.catalog import find_problem
from rl.tasks.suites.scheduled import kind_of, solution
from rl.types import Group

_CHOICES = re.compile(
    r"BM, BN, SPLIT = (\d+), (\d+), (\d+)\n# Form: (plain|tma|persistent)\n"
    r"BK, STAGES, WARPS = (\d+), (\d+), (\d+)\n"
)


class Reply(NamedTuple):
    """A form, with its time and eager PyTorch's by the Scorer."""

    problem: Problem
    schedule: Schedule
    seconds: float
    eager: float


def timings_in_training(run: Path) -> int:
    episodes = (each for _, each in read_episodes(run / EPISODES))
    turns = ((each.task, turn.verdict) for each in episodes for turn in each.turns)
    return len({(task, verdict.code) for task, verdict in turns if verdict.speedup})


def speedups_at_both_ends(run: Path, ids: Sequence[str]) -> list[list[float | None]]:
    """None where a shape has no correct reply."""
    ends = (first_speedups(_evaluated(run, at)) for at in (0, -1))
    return [[geometric_mean(end[id]) if id in end else None for id in ids] for end in ends]


def fastest_replies(run: Path) -> dict[str, Reply]:
    """Of each problem's last evaluation. do_bench runs outside the sandbox, so a reply counts only
    if it is one of the forms, which is then written anew."""
    found: dict[str, list[Reply]] = {}
    for group in _evaluated(run, -1):
        for verdict in (episode.turns[0].verdict for episode in group.episodes):
            timings, choices = timings_in(verdict.details), _CHOICES.search(verdict.code or "")
            if len(timings) == 1 and choices and kind_of(problem := find_problem(group.task)):
                m, n, split, k, stages, warps = map(int, choices.group(1, 2, 3, 5, 6, 7))
                schedule = Schedule(m, n, k, warps, stages, split, cast(Form, choices[4]))
                if essence(choices.string) == essence(solution(problem, schedule)):
                    times = timings[0].candidate.seconds, timings[0].baselines["eager"].seconds
                    found.setdefault(group.task, []).append(Reply(problem, schedule, *times))
    return {f"{run}/{id}": min(some, key=lambda each: each.seconds) for id, some in found.items()}


def _evaluated(run: Path, at: int) -> Sequence[Group]:
    steps = [line.step for _, line in read_records(run / EVALUATIONS, EvalRecord)]
    return read_groups(episodes_file(run, steps[at]))
