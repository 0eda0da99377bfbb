"""`rl eval` by fragments: each problem is cut, and the model's kernels are put together again."""

import asyncio
import functools
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl.config.root import Config
from rl.errors import KernelsmithError, ProblemError
from rl.evaluation.rates import summarise
from rl.graphs.cutting import work_in
from rl.graphs.graph import Graph
from rl.problem import Problem
from rl.run_folder.progress import Progress
from rl.scoring.devices import default_gpus
from rl.scoring.outcome import Duration, ShapeTiming
from rl.scoring.sandbox.confine import require_sandbox
from rl.tasks.kernels import KernelTask
from rl.tasks.protocol import Task, level_of
from rl.types import Completion, Episode, Group, Reply, Turn, Verdict
from rl.workflows.optimize.apart import apart
from rl.workflows.optimize.job import pieces_of
from rl.workflows.optimize.proof import Trial, put_together
from rl.workflows.optimize.subjects import Subject, subjects_of
from rl.workflows.optimize.survey import Survey, survey

Play = Callable[[Mapping[str, Task]], Awaitable[tuple[dict[str, Any], list[Group]]]]
_BASELINES = {None: "eager", "default": "compiled"}


@dataclass(frozen=True)
class _Parted:
    subject: Subject
    survey: Survey
    fragments: list[Problem]


async def by_fragments(
    config: Config, tasks: Mapping[str, Task], play: Play, progress: Progress
) -> dict[str, Any]:
    """Sample n of a problem is sample n of each of its fragments. The teacher writes nothing."""
    require_sandbox(config.scorer.allow_unconfined)
    gpus = () if config.run.device == "cpu" else default_gpus(config.scorer)
    parted: dict[str, _Parted] = {}
    for id, task in tasks.items():
        assert isinstance(task, KernelTask)
        progress.doing(f"cutting {id}")
        try:
            [subject] = subjects_of(task.problem, None, gpus[0] if gpus else None)
            parted[id] = await asyncio.to_thread(_part, subject, config.eval.fragment_size)
        except KernelsmithError as error:
            progress.warn(f"{id} counts as failed: {error}")
    if not parted:
        raise ProblemError("none of the problems can be cut into fragments.")
    small = {x.id: KernelTask(x, config.tasks) for each in parted.values() for x in each.fragments}
    alone, played = await play(small)
    episodes = {group.task: group.episodes for group in played}
    groups, device = [], {"device": "cuda" if gpus else "cpu"}
    for id in tasks:
        progress.doing(f"putting {id} together")
        verdicts = [Verdict("incorrect", 0.0, details=device)] * config.eval.samples
        if id in parted:
            whole = functools.cache(functools.partial(_whole, parted[id], progress.warn))
            for sample in range(config.eval.samples):
                own = [episodes[x.id][sample] for x in parted[id].fragments if x.id in episodes]
                failed = [each.turns[-1].verdict.status for each in own if not each.solved]
                if set(failed) == {"not_judged"}:
                    verdicts[sample] = Verdict("not_judged", 0.0, details=device)
                elif not failed and len(own) == len(parted[id].fragments):
                    verdicts[sample] = await asyncio.to_thread(whole, tuple(map(_best_code, own)))
        nothing = Completion(id, [], [], "stop", 0)
        turns = (Turn([], nothing, Reply(""), verdict) for verdict in verdicts)
        groups.append(Group(id, [Episode(id, n, [turn]) for n, turn in enumerate(turns)]))
    summary = summarise(groups, {id: level_of(task) for id, task in tasks.items()})
    for rates in (*summary["levels"].values(), *summary["problems"].values()):
        del rates["first_turn_correct_rate"]  # Only the best turns were put together.
    label = {
        "size": config.eval.fragment_size,
        "fragments": len(small),
        "unfit": len(small) - len(played),
        "uncut": len(tasks) - len(parted),
        "correct_rate": alone["levels"]["all"]["correct_rate"],
    }
    kept = {key: alone[key] for key in ("turns", "server", "spent") if key in alone}
    return summary | kept | {"by_fragments": label}


def _within(size: int, fragment: Graph) -> bool:
    return work_in(fragment) <= size


def _part(subject: Subject, size: int) -> _Parted:
    found = apart(survey, subject, False, functools.partial(_within, size))
    for case in found.blueprint.cases:
        # Products are the model's only where there is nothing else.
        having = [name for name, each in case.cuts.items() if each.fragments]
        name = next((x for x in ("fused", "own_products") if x in having), None)
        if name is None or case.guard["path"]:
            raise ProblemError(" ".join(found.notes) or "all its work is left to libraries.")
        case.cuts = {name: case.cuts[name]}
    return _Parted(subject, found, [each.problem for each in pieces_of(found)])


def _best_code(episode: Episode) -> str:
    right = (each.verdict for each in episode.turns if each.verdict.status == "correct")
    return max(right, key=lambda verdict: verdict.speedup or 0).code or ""


def _whole(parted: _Parted, warn: Callable[[str], None], codes: Sequence[str]) -> Verdict:
    kernels = {each.id: code for each, code in zip(parted.fragments, codes, strict=True)}
    with tempfile.TemporaryDirectory(prefix="kernelsmith-") as scratch:
        try:
            folder = Path(scratch, "whole")
            trials, _ = put_together(parted.subject, parted.survey, kernels, folder, False, False)
            verdict = verdict_on(trials)
        except KernelsmithError as error:
            verdict = Verdict("runtime_error", 0.0, str(error))
    if verdict.status != "correct":
        warn(f"{parted.subject.name} fails with kernels that were right alone: {verdict.feedback}")
    return verdict


def verdict_on(trials: Sequence[Trial]) -> Verdict:
    """Of the kernels with the rest in eager PyTorch, so that `torch.compile` earns them nothing."""
    timings = []
    for case in dict.fromkeys(each.case for each in trials):
        own = [each for each in trials if each.case == case]
        ours = next((x for x in own if x.cut and not x.mode), own[0])
        if ours.complaint or not ours.cut:
            return Verdict("incorrect", 0.0, ours.complaint or "")
        theirs = {
            _BASELINES[x.mode]: Duration(x.seconds, 0, 1) for x in own if not x.cut and x.seconds
        }
        if ours.seconds:
            timings.append(ShapeTiming(case, Duration(ours.seconds, 0, 1), theirs, 0, 0).as_json())
    return Verdict("correct" if trials else "incorrect", 0.0, details={"timings": timings})
