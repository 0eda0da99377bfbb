"""pass@k and fast_p, by level, with their confidence intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rl.scoring.outcome import Duration, Outcome, ShapeTiming
from rl.types import Episode, Group, Verdict

SPEEDUPS = (1.0, 1.2, 2.0)
BASELINES = {"eager": "", "compiled": "_vs_compiled"}
_RESAMPLES, _Z = 2000, 1.959964


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """The chance that k of the samples hold a correct one (arXiv:2107.03374, eq. 1)."""
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def interval(rates: Sequence[float]) -> list[float]:
    """[mean, low, high] at 95%, by resampling problems: samples of one problem go together."""
    values, count = np.array(rates), len(rates)
    mean = float(values.mean())
    if values.min() == values.max():
        # Resampling sees no spread here and would claim certainty, so Wilson's interval is used.
        centre = (mean + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
        reach = _Z * math.sqrt(mean * (1 - mean) / count + _Z**2 / (4 * count**2))
        reach /= 1 + _Z**2 / count
        return [mean, max(min(centre - reach, mean), 0.0), min(max(centre + reach, mean), 1.0)]
    return resampled([[rate] for rate in rates])


def resampled(families: Sequence[Sequence[float]]) -> list[float]:
    """[mean, low, high] at 95%, by the bootstrap. The values of one family are drawn together."""
    sums, sizes = np.array([(sum(family), len(family)) for family in families]).T
    draws = np.random.default_rng(0).choice(len(families), (_RESAMPLES, len(families)))
    means = sums[draws].sum(axis=1) / sizes[draws].sum(axis=1)
    return [float(sums.sum() / sizes.sum()), *np.quantile(means, [0.025, 0.975]).tolist()]


def cautious(families: Sequence[Sequence[float]], least: float = -1) -> list[float]:
    """`resampled`, for values from `least` to 1, but it never claims certainty."""
    mean, low, high = resampled(families)
    if low < high:
        return [mean, low, high]
    # Resampling has seen no spread. Up to 3 / n of all families may differ from n that agree.
    return [mean, max(mean - 3 / len(families), least), min(mean + 3 / len(families), 1)]


def speedup_over(verdict: Verdict, baseline: str) -> float | None:
    """The geometric mean over the shapes, or None where that baseline was not timed."""
    timings = verdict.details.get("timings")
    if verdict.status != "correct" or not timings or not all(each[baseline] for each in timings):
        return None
    return Outcome("correct", timings=tuple(map(_restored, timings))).speedup(baseline)


def _restored(timing: dict[str, Any]) -> ShapeTiming:
    durations: dict[str, Any] = {
        key: Duration(**each) for key, each in timing.items() if isinstance(each, dict)
    }
    return ShapeTiming(**timing | durations)


def problem_rates(episodes: Sequence[Episode], baselines: Sequence[str]) -> dict[str, float]:
    """Of one problem's episodes. An episode counts with its best turn."""
    count, correct = len(episodes), sum(episode.solved for episode in episodes)
    verdicts = [[turn.verdict for turn in episode.turns] for episode in episodes]
    rates = {}
    if any("compiled" in each.details for own in verdicts for each in own):
        compiled = (any(each.details.get("compiled") for each in own) for own in verdicts)
        rates["compile_rate"] = sum(compiled) / count
    rates["correct_rate"] = correct / count
    rates["first_turn_correct_rate"] = sum(own[0].status == "correct" for own in verdicts) / count
    for k in sorted({count, *(2**power for power in range(count.bit_length()))}):
        rates[f"pass@{k}"] = pass_at_k(count, correct, k)
    for baseline in baselines:
        best = [max(speedup_over(each, baseline) or 0.0 for each in own) for own in verdicts]
        for bar in SPEEDUPS:
            rates[f"fast_{bar:g}{BASELINES[baseline]}"] = sum(each > bar for each in best) / count
    return rates


def summarise(groups: Sequence[Group], levels: Mapping[str, int]) -> dict[str, Any]:
    """fast_p is left out for a baseline that nothing was timed against, as on a CPU."""
    verdicts = [turn.verdict for group in groups for each in group.judged for turn in each.turns]
    timed = [name for name in BASELINES if any(speedup_over(each, name) for each in verdicts)]
    problems = {group.task: problem_rates(group.judged, timed) for group in groups if group.judged}
    names = {"all": list(problems)} if problems else {}
    for level in sorted({levels[task] for task in problems}):
        names[str(level)] = [task for task in problems if levels[task] == level]
    return {
        "levels": {
            name: _level([problems[task] for task in tasks]) for name, tasks in names.items()
        },
        "problems": problems,
        "left_out": sum(
            len(each.episodes) - len(each.judged) + len(each.faults) for each in groups
        ),
    }


def _level(problems: Sequence[dict[str, float]]) -> dict[str, Any]:
    shared = [key for key in problems[0] if all(key in rates for rates in problems)]
    summary = {key: interval([rates[key] for rates in problems]) for key in shared}
    return {"problems": len(problems), **summary}
