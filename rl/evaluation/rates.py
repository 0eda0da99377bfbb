"""pass@k and fast_p, by level, with their confidence intervals."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from rl.config.scoring import BASELINES
from rl.intervals import interval
from rl.scoring.outcome import Outcome
from rl.scoring.stored_timings import timings_in
from rl.types import Completion, Episode, Group, Reply, Turn, Verdict

SPEEDUPS = (1.0, 1.2, 2.0)


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """The chance that k of the samples hold a correct one (arXiv:2107.03374, eq. 1)."""
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def speedup_over(verdict: Verdict, baseline: str) -> float | None:
    """The geometric mean over the shapes, or None where that baseline was not timed."""
    timings = timings_in(verdict.details) if verdict.status == "correct" else []
    return Outcome("correct", timings=tuple(timings)).speedup(baseline)


def problem_rates(
    episodes: Sequence[Episode], baselines: Sequence[str], compiles: bool
) -> dict[str, float]:
    """Of one problem's episodes. An episode counts with its best turn."""
    count, correct = len(episodes), sum(episode.solved for episode in episodes)
    verdicts = [[turn.verdict for turn in episode.turns] for episode in episodes]
    rates = {}
    if compiles:
        compiled = (any(each.details.get("compiled") for each in own) for own in verdicts)
        rates["compile_rate"] = sum(compiled) / count
    rates["correct_rate"] = correct / count
    rates["first_turn_correct_rate"] = sum(own[0].status == "correct" for own in verdicts) / count
    for k in sorted({count, *(2**power for power in range(count.bit_length()))}):
        rates[f"pass@{k}"] = pass_at_k(count, correct, k)
    for baseline in baselines:
        best = [max(speedup_over(each, baseline) or 0.0 for each in own) for own in verdicts]
        for bar in SPEEDUPS:
            name = f"fast_{bar:g}" + f"_vs_{baseline}" * (baseline != "eager")
            rates[name] = sum(each > bar for each in best) / count
    return rates


def timed_baselines(groups: Sequence[Group]) -> list[str]:
    """Those that have a fast_p. Where a GPU found nothing correct, it is 0 and not unknown."""
    verdicts = _verdicts(groups)
    if any(each.status == "correct" for each in verdicts):
        return [name for name in BASELINES if any(speedup_over(each, name) for each in verdicts)]
    return ["eager"] if any(each.details.get("device", "cpu") != "cpu" for each in verdicts) else []


def summarise(
    groups: Sequence[Group], levels: Mapping[str, int], baselines: Sequence[str] = ()
) -> dict[str, Any]:
    """A reply that was not judged counts as failed, or avoiding a verdict would pay."""
    baselines, verdicts = baselines or timed_baselines(groups), _verdicts(groups)
    compiles = any("compiled" in each.details for each in verdicts)
    problems = {group.task: problem_rates(group.episodes, baselines, compiles) for group in groups}
    shares = {group.task: _kernel_shares(group) for group in groups}
    names = {"all": list(problems)}
    for level in sorted({levels[task] for task in problems}):
        names[str(level)] = [task for task in problems if levels[task] == level]
    return {
        "levels": {
            name: _level([problems[task] for task in tasks]) for name, tasks in names.items()
        },
        "problems": problems,
        "kernel_share": {
            name: statistics.fmean(found)
            for name, tasks in names.items()
            if (found := [share for task in tasks for share in shares[task]])
        },
        "not_judged": sum(each.status == "not_judged" for each in verdicts),
        "untimed": sum(each.spoiled for each in verdicts),
    }


def unscored(task: str, sample: int, fault: str) -> Episode:
    """Stands for an episode whose first reply the Scorer failed on, so that it is counted."""
    verdict = Verdict("not_judged", 0.0, fault)
    return Episode(
        task, sample, [Turn([], Completion(task, [], [], "stop", 0), Reply(""), verdict)]
    )


def _verdicts(groups: Sequence[Group]) -> list[Verdict]:
    return [turn.verdict for group in groups for each in group.episodes for turn in each.turns]


def _kernel_shares(group: Group) -> list[float]:
    """For each correct reply that a GPU has timed, the share of that time in its own kernels."""
    correct = (each.details for each in _verdicts([group]) if each.status == "correct")
    return [share for details in correct if (share := details.get("kernel_share")) is not None]


def _level(problems: Sequence[dict[str, float]]) -> dict[str, Any]:
    shared = [key for key in problems[0] if all(key in rates for rates in problems)]
    summary = {key: interval([[rates[key]] for rates in problems]) for key in shared}
    return {"problems": len(problems), **summary}
