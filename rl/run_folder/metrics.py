"""One step's line of metrics.jsonl, and an evaluation in the same form."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from rl.types import Group, Status, StepStats

# Null in a step that had nothing to train on.
_TRAINER_KEYS = (
    "loss/total",
    "loss/kl",
    "grad_norm",
    "logprob/abs_diff_mean",
    "logprob/abs_diff_max",
)


def step_metrics(
    step: int, groups: Sequence[Group], stats: StepStats, seconds: Mapping[str, float]
) -> dict[str, Any]:
    episodes = [episode for group in groups for episode in group.episodes]
    judged = [episode for group in groups for episode in group.judged]
    rewards = [episode.reward for episode in judged]
    verdicts = [episode.turns[-1].verdict for episode in judged]
    completions = [turn.completion for episode in episodes for turn in episode.turns]
    speedups = [verdict.speedup for verdict in verdicts if verdict.speedup]
    statuses = [episode.turns[-1].verdict.status for episode in episodes]
    revised = [
        each for each in judged if each.turns[1:] and each.turns[0].verdict.status != "correct"
    ]
    parts = sorted({name for verdict in verdicts for name in verdict.parts})
    return {
        "step": step,
        "policy_version": stats.policy_version,
        "reward/mean": _mean(rewards),
        "reward/std": statistics.pstdev(rewards) if rewards else None,
        **{
            f"reward/part/{name}": _mean([verdict.parts.get(name, 0.0) for verdict in verdicts])
            for name in parts
        },
        "reward/flat_group_share": _mean([group.flat for group in groups]),
        "reward/all_equal": all(group.flat for group in groups),
        "kernels/correct_rate": _mean([verdict.status == "correct" for verdict in verdicts]),
        "kernels/compile_rate": _mean(
            [verdict.details["compiled"] for verdict in verdicts if "compiled" in verdict.details]
        ),
        "kernels/speedup_geomean": statistics.geometric_mean(speedups) if speedups else None,
        "kernels/spoiled_times": sum(verdict.spoiled for verdict in verdicts),
        **{f"verdicts/{status}": statuses.count(status) for status in get_args(Status)},
        "verdicts/scorer_faults": sum(len(group.faults) for group in groups),
        "replies/mean_tokens": _mean([len(completion.tokens) for completion in completions]),
        "replies/cut_off_share": _mean([each.finish_reason == "length" for each in completions]),
        # The sampled tokens' own surprise is an unbiased estimate of the policy's entropy.
        "replies/entropy": _mean([-value for each in completions for value in each.logprobs]),
        "replies/turns": _mean([len(episode.turns) for episode in episodes]),
        "replies/repair_rate": _mean([episode.solved for episode in revised]),
        "replies/staleness": max(
            (step - 1 - each.policy_version for each in completions), default=0
        ),
        **dict.fromkeys(_TRAINER_KEYS),
        "skipped_updates": 0,
        **stats.metrics,
        **{f"time/{phase}": round(value, 4) for phase, value in seconds.items()},
    }


def evaluation_metrics(step: int, summary: Mapping[str, Any]) -> dict[str, Any]:
    return {"step": step} | {
        f"eval/{key}" if level == "all" else f"eval/level_{level}/{key}": rate[0]
        for level, rates in summary["levels"].items()
        for key, rate in rates.items()
        if key != "problems"
    }


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None
