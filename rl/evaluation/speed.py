"""How much faster a model's first replies have become, problem by problem."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist, fmean, geometric_mean, stdev
from typing import Any

from rl.evaluation.rates import speedup_over
from rl.types import Group

_FEWEST_PROBLEMS = 5


def first_speedups(groups: Sequence[Group]) -> dict[str, list[float]]:
    """Over eager PyTorch, for each problem that has a correct first reply with a time."""
    found = {
        group.task: [
            speedup
            for episode in group.episodes
            if (speedup := speedup_over(episode.turns[0].verdict, "eager"))
        ]
        for group in groups
    }
    return {task: speedups for task, speedups in found.items() if speedups}


def first_speed(groups: Sequence[Group]) -> dict[str, list[float]]:
    """For a summary: the mean of those speedups and its interval, if enough problems have one."""
    means = [geometric_mean(each) for each in first_speedups(groups).values()]
    return {"speed": ratio_interval(means)} if len(means) >= _FEWEST_PROBLEMS else {}


def speed_gain(before: Sequence[Group], after: Sequence[Group]) -> dict[str, Any] | None:
    """Each problem counts once, by the geometric mean of its replies and not by their best.
    None if too few problems were timed at both ends."""
    ends = first_speedups(before), first_speedups(after)
    paired = [task for task in ends[1] if task in ends[0]]
    if len(paired) < _FEWEST_PROBLEMS:
        return None
    old, new = ([geometric_mean(end[task]) for task in paired] for end in ends)
    return {
        "problems": len(paired),
        "replies": [sum(len(end[task]) for task in paired) for end in ends],
        "speedups": [geometric_mean(old), geometric_mean(new)],
        "ratio": ratio_interval([last / first for first, last in zip(old, new, strict=True)]),
    }


def speed_lines(gain: dict[str, Any] | None) -> Iterator[str]:
    if gain:
        (old, new), (ratio, low, high) = gain["speedups"], gain["ratio"]
        change = f"{ratio:.3f}x as fast [{low:.3f}, {high:.3f}]"
        yield f"  {'speed over eager':<22}{old:>8.2f}x{new:>9.2f}x   {change}"
        counts = " and ".join(map(str, gain["replies"]))
        yield f"    Of the {counts} correct replies with a time, on {gain['problems']} problems."


def ratio_interval(ratios: Sequence[float]) -> list[float]:
    """[geometric mean, low, high], by Student's t on the logarithms, at 95%."""
    logs = [math.log(each) for each in ratios]
    # Fisher's series for the quantile, which is within 0.3% from five values on.
    z, freedom = NormalDist().inv_cdf(0.975), len(logs) - 1
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    quantile = sum(term / freedom**power for power, term in enumerate(terms))
    reach = quantile * stdev(logs) / math.sqrt(len(logs))
    return [math.exp(fmean(logs) + side * reach) for side in (0, -1, 1)]
