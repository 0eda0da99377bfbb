"""What a run gained between its first evaluation and its last, problem by problem."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl.config.files import load_config
from rl.config.root import Config
from rl.data_rows import read_rows
from rl.errors import UsageError
from rl.evaluation.intervals import interval
from rl.evaluation.rates import summarise, timed_baselines
from rl.evaluation.repairs import repair_rates
from rl.evaluation.stored import confirm, episodes_file, read_groups
from rl.reporting.run_folder import EVALUATIONS
from rl.tasks.loading import for_evaluation, load_tasks
from rl.tasks.protocol import family_of, level_of
from rl.tasks.scorer import Scorer
from rl.types import Episode, Group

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
            tasks = load_tasks(config, section="eval")
            if gone := sorted({group.task for end in ends for group in end} - set(tasks)):
                raise UsageError(f'{run} was measured on "{gone[0]}", which its sources now lack.')
            timed_in_training = bool(timed_baselines([*ends[0], *ends[1]]))
            if gpus and config.tasks.factory is None:
                doing(f"verifying and timing the kernels of {run}")
                alike = config.tasks, config.scorer, config.reward.baseline
                if alike not in scorers:
                    scorers[alike] = stack.enter_context(closing(_scorer(config, gpus)))
                ends = [confirm(end, scorers[alike].score, scorers[alike].workers) for end in ends]
            levels, families = ({id: of(tasks[id]) for id in tasks} for of in (level_of, family_of))
            compared[str(run)] = {
                "steps": steps,
                "speed_was_rewarded": timed_in_training,
                "own_problems": not config.eval.sources,
                **gains(ends[0], ends[1], levels, families),
            }
    return {"format_version": FORMAT_VERSION, "runs": compared}


def gains(
    before: Sequence[Group],
    after: Sequence[Group],
    levels: Mapping[str, Any],
    families: Mapping[str, Any],
) -> dict[str, Any]:
    """Of first turns."""
    baselines = timed_baselines([*before, *after])
    first, last = (_summary(groups, levels, baselines) for groups in (before, after))
    old, new = first["problems"], last["problems"]
    paired = [task for task in new if task in old]
    if not paired:
        raise UsageError("no problem is in both the first and the last evaluation.")
    keys = [key for key in new[paired[0]] if all(key in old[t] and key in new[t] for t in paired)]
    kin = defaultdict(list)
    for task in paired:
        kin[families[task]].append(task)

    def gain(parts: Collection[list[str]]) -> dict[str, list[float]]:
        return {
            key: interval([[new[t][key] - old[t][key] for t in part] for part in parts], least=-1)
            for key in keys
        }

    return {
        "before": first,
        "after": last,
        "problems": len(paired),
        "families": len(kin),
        "gain": gain([[task] for task in paired]),
        "gain_by_family": gain(kin.values()),
    }


def _ends(run: Path) -> list[int]:
    if not (run / "config.toml").is_file():
        raise UsageError(f"{run} is not the folder of a run. Those of `rl learn` are its seed-N.")
    file = run / EVALUATIONS
    steps = [row["step"] for _, row in read_rows(file)] if file.is_file() else []
    if len(steps) < 2:
        raise UsageError(f"{run} has not been evaluated twice. Train with eval.every.")
    return [steps[0], steps[-1]]


def _scorer(config: Config, gpus: Sequence[int]) -> Scorer:
    return Scorer(replace(config, reward=replace(config.reward, function=None)), gpus)


def _summary(
    groups: Sequence[Group], levels: Mapping[str, int], baselines: Sequence[str]
) -> dict[str, Any]:
    episodes = [episode for group in groups for episode in group.episodes]
    revised = [each for each in episodes if each.turns[1:] and not _first_turn(each).solved]
    first_turns = [replace(each, episodes=list(map(_first_turn, each.episodes))) for each in groups]
    return summarise(first_turns, levels, baselines) | {
        "revised": len(revised),
        "repaired": sum(each.solved for each in revised),
        "repair_rates": repair_rates(groups),
    }


def _first_turn(episode: Episode) -> Episode:
    return replace(episode, turns=episode.turns[:1])
