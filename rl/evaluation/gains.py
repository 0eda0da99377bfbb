"""What a run gained between its first evaluation and its last, problem by problem."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rl.config.root import Config
from rl.errors import UsageError
from rl.evaluation.overlap import trained_on
from rl.evaluation.rates import summarise, timed_baselines
from rl.evaluation.repairs import repair_rates
from rl.evaluation.speed import speed_gain
from rl.evaluation.stored import confirm, episodes_file, read_groups
from rl.evaluation.table import gain_lines
from rl.intervals import interval
from rl.run_folder.folder import CONFIG, EVALUATIONS, METRICS, config_as_moved
from rl.run_folder.inputs import Inputs
from rl.run_folder.kept import VERDICTS, Kept, key_of
from rl.run_folder.records import EvalRecord, MetricsRecord
from rl.run_folder.stored_lines import read_records
from rl.scoring.judge import SCORER_VERSION
from rl.scoring.scorer import Scorer
from rl.tasks.families import GROUPS, group_of
from rl.tasks.kernels import KernelTask
from rl.tasks.loading import HELD_OUT, load_tasks, training_tasks
from rl.tasks.protocol import Task, family_of, level_of
from rl.types import Episode, Group, Reply, Turn, Verdict

FORMAT_VERSION = 1


def compare_runs(
    runs: Sequence[Path], gpus: Sequence[int], doing: Callable[[str], None], *, keep: bool = False
) -> dict[str, Any]:
    """With `gpus`, a kernel that only the interpreter has passed is verified and timed there.
    With `keep`, those verdicts are stored in the run, for the next call."""
    found = {run: (_ends(run), config_as_moved(run)) for run in runs}
    compared = {}
    # Runs that are judged alike share a Scorer, which judges each distinct kernel once.
    scorers: dict[object, Scorer] = {}
    with ExitStack() as stack:
        for run, (lines, config) in found.items():
            steps = [line.step for line in lines]
            ends = [read_groups(episodes_file(run, step)) for step in steps]
            tasks = load_tasks(config, "eval")
            measured = sorted({group.task for end in ends for group in end})
            recorded = _require_same_problems(run, steps, tasks, measured)
            _require_one_scorer(run, ends)
            if (seen := lines[-1].trained_on) is None:
                asked = {id: tasks[id] for id in measured}
                seen = len(trained_on(asked, config.model.name, training_tasks(config)))
            standstill = _standstill(run, steps, ends)
            timed_in_training = bool(timed_baselines([*ends[0], *ends[1]]))
            if gpus and config.tasks.factory is None:
                doing(f"verifying and timing the kernels of {run}")
                alike = config.scorer, config.reward.baseline, config.hosts.scorer_server
                if alike not in scorers:
                    scorers[alike] = stack.enter_context(closing(_scorer(config, gpus)))
                scorer = scorers[alike]
                score = scorer.by_id(tasks)
                if keep:
                    score = partial(_once, score, Kept(run / "eval" / VERDICTS))
                ends = [confirm(end, score, scorer.workers) for end in ends]
            levels, families = ({id: of(tasks[id]) for id in tasks} for of in (level_of, family_of))
            figures = gains(ends[0], ends[1], levels, families)
            paired = {group.task for group in ends[0]} & {group.task for group in ends[1]}
            figures["groups"] = {
                name: _within(ids, ends, levels, families)
                for name, ids in _groups(tasks, paired, config).items()
                if not standstill
            }
            if standstill:  # Whatever differs between the ends, it is not the model.
                nothing = {key: [0.0, 0.0, 0.0] for key in figures["gain"]}
                figures |= {"gain": nothing, "gain_by_family": nothing, "speed": None}
            compared[str(run)] = {
                "steps": steps,
                "speed_was_rewarded": timed_in_training,
                "own_problems": bool(seen),
                "trained_on": seen,
                "standstill": standstill,
                "problems_recorded": recorded,
                **figures,
            }
    return {"format_version": FORMAT_VERSION, "runs": compared}


def describe(comparison: dict[str, Any]) -> str:
    return "\n".join(line for each in comparison["runs"].items() for line in gain_lines(*each))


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
        "speed": speed_gain(before, after),
    }


def _groups(tasks: Mapping[str, Task], ids: set[str], config: Config) -> dict[str, set[str]]:
    """By where their families of operators and layouts were shown, if a config keeps some out."""
    found: dict[str, set[str]] = {name: set() for name in GROUPS}
    for id in ids if config.tasks.untaught or config.tasks.unseen else ():
        if isinstance(task := tasks[id], KernelTask):
            found[group_of([task.problem], config.tasks)].add(id)
    return {name: own for name, own in found.items() if own}


def _within(
    ids: set[str],
    ends: Sequence[Sequence[Group]],
    levels: Mapping[str, Any],
    families: Mapping[str, Any],
) -> dict[str, Any]:
    before, after = ([group for group in end if group.task in ids] for end in ends)
    found = gains(before, after, levels, families)
    rates = {end: found[end]["levels"]["all"]["pass@1"] for end in ("before", "after")}
    changes = {key: found[key]["pass@1"] for key in ("gain", "gain_by_family")}
    return {"problems": found["problems"], **rates, **changes}


def _once(score: Callable[[str, Reply], Verdict], kept: Kept, id: str, reply: Reply) -> Verdict:
    """A run's problems and settings stay as they are, so the id stands for them."""
    if not (verdict := kept.verdict(key := key_of(SCORER_VERSION, id, reply.text, reply.cut_off))):
        kept.add_verdict(key, verdict := score(id, reply))
    return verdict


def _ends(run: Path) -> list[EvalRecord]:
    if not (run / CONFIG).is_file():
        raise UsageError(f"{run} is not the folder of a run. Those of `rl learn` are its seed-N.")
    file = run / EVALUATIONS
    lines = [line for _, line in read_records(file, EvalRecord)] if file.is_file() else []
    if len(lines) < 2:
        raise UsageError(f"{run} has not been evaluated twice. Train with eval.every.")
    return [lines[0], lines[-1]]


def _require_same_problems(
    run: Path, steps: Sequence[int], tasks: Mapping[str, Task], measured: Sequence[str]
) -> bool:
    """Returns whether a record vouches for both ends."""
    if gone := [id for id in measured if id not in tasks]:
        raise UsageError(f'{run} was measured on "{gone[0]}", which its sources now lack.')
    inputs, asked = Inputs.read(run), {HELD_OUT + id: tasks[id] for id in measured}
    if inputs and inputs.evaluates and (changes := inputs.problem_changes(asked, list(asked))):
        raise UsageError(f"{run} was measured before a change in {changes[0]}. Undo that first.")
    if inputs and inputs.evaluates and inputs.from_start:
        return True
    first, last = (episodes_file(run, step).stat().st_mtime for step in steps)
    for task in asked.values():
        file = Path(task.problem.origin) if isinstance(task, KernelTask) else None
        if file and file.is_file() and first < file.stat().st_mtime < last:
            raise UsageError(
                f"{file} was written between the first and the last evaluation of {run}, so they "
                "cannot be compared. Measure both models with `rl eval`."
            )
    return False


def _require_one_scorer(run: Path, ends: Sequence[Sequence[Group]]) -> None:
    first, last = ({turn.verdict.scorer_version for turn in _turns(end)} - {""} for end in ends)
    if first and last and first != last:
        raise UsageError(
            f"the evaluations of {run} were judged by other versions of the Scorer ({min(first)} "
            f"and {max(last)}), so they cannot be compared. Measure both models with `rl eval`."
        )


def _standstill(run: Path, steps: Sequence[int], ends: Sequence[Sequence[Group]]) -> str | None:
    """What shows that the model is the same at both ends."""
    if (run / METRICS).is_file():
        lines = read_records(run / METRICS, MetricsRecord, lambda note: None)
        between = [line.numbers() for _, line in lines if steps[0] < line.step <= steps[1]]
        moved = (each.get("grad_norm") and each.get("learning_rate") != 0 for each in between)
        if between and not any(moved):
            return f"no step from {steps[0] + 1} to {steps[1]} had a gradient to move the weights"
    first, last = (
        {(each.task, each.sample): each.turns[0].reply.text for it in end for each in it.episodes}
        for end in ends
    )
    return "each first reply is the same in both evaluations" if first == last else None


def _turns(groups: Sequence[Group]) -> list[Turn]:
    return [turn for group in groups for each in group.episodes for turn in each.turns]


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
