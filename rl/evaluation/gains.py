"""What a run gained between its first evaluation and its last, problem by problem."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl.config.files import load_config
from rl.config.root import Config
from rl.data_rows import read_rows
from rl.errors import UsageError
from rl.evaluation.rates import resampled, summarise
from rl.evaluation.stored import confirm, episodes_file, read_groups
from rl.reporting.run_folder import EVALUATIONS
from rl.tasks.loading import for_evaluation, load_tasks
from rl.tasks.protocol import level_of
from rl.tasks.scorer import Scorer
from rl.types import Group

FORMAT_VERSION = 1


def compare_runs(
    runs: Sequence[Path], gpus: Sequence[int], doing: Callable[[str], None]
) -> dict[str, Any]:
    """With `gpus`, a kernel that only the interpreter has passed is verified and timed there."""
    found = {run: (_ends(run), for_evaluation(load_config(run / "config.toml"))) for run in runs}
    compared = {}
    # Runs that are judged alike share a Scorer, which judges each distinct kernel once.
    scorers: dict[object, Scorer] = {}
    with ExitStack() as stack:
        for run, (steps, config) in found.items():
            ends = [read_groups(episodes_file(run, step)) for step in steps]
            if gpus and config.tasks.factory is None:
                doing(f"verifying and timing the kernels of {run}")
                alike = config.tasks, config.scorer, config.reward.baseline
                if alike not in scorers:
                    scorers[alike] = stack.enter_context(closing(_scorer(config, gpus)))
                ends = [confirm(end, scorers[alike].score, scorers[alike].workers) for end in ends]
            levels = {id: level_of(task) for id, task in load_tasks(config).items()}
            compared[str(run)] = {"steps": steps, **gains(ends[0], ends[1], levels)}
    return {"format_version": FORMAT_VERSION, "runs": compared}


def gains(
    before: Sequence[Group], after: Sequence[Group], levels: Mapping[str, int]
) -> dict[str, Any]:
    """Of first turns, but for `repaired`: the share of episodes that only a later turn solved."""
    first, last = (summarise(_first_turns(groups), levels) for groups in (before, after))
    paired = [
        (first["problems"][task], rates)
        for task, rates in last["problems"].items()
        if task in first["problems"]
    ]
    if not paired:
        raise UsageError("no problem was judged in both the first and the last evaluation.")
    keys = [key for key in paired[0][1] if all(key in old and key in new for old, new in paired)]
    return {
        "before": first | {"repaired": _repaired(before)},
        "after": last | {"repaired": _repaired(after)},
        "problems": len(paired),
        "gain": {key: resampled([new[key] - old[key] for old, new in paired]) for key in keys},
    }


def _ends(run: Path) -> list[int]:
    file = run / EVALUATIONS
    steps = [row["step"] for _, row in read_rows(file)] if file.is_file() else []
    if len(steps) < 2:
        raise UsageError(f"{run} has not been evaluated twice. Train with eval.every.")
    return [steps[0], steps[-1]]


def _scorer(config: Config, gpus: Sequence[int]) -> Scorer:
    return Scorer(replace(config, reward=replace(config.reward, function=None)), gpus)


def _first_turns(groups: Sequence[Group]) -> list[Group]:
    return [
        replace(group, episodes=[replace(each, turns=each.turns[:1]) for each in group.episodes])
        for group in groups
    ]


def _repaired(groups: Sequence[Group]) -> list[float] | None:
    judged = [group.judged for group in groups if group.judged]
    if not any(len(episode.turns) > 1 for episodes in judged for episode in episodes):
        return None
    return resampled(
        [
            sum(each.solved and each.turns[0].verdict.status != "correct" for each in episodes)
            / len(episodes)
            for episodes in judged
        ]
    )
