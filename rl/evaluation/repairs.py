"""Whether a second turn does more for a failed first one than another first turn would."""

from collections.abc import Sequence

from rl.intervals import interval
from rl.types import Group


def repair_rates(groups: Sequence[Group]) -> dict[str, list[float]]:
    """Over the failed first turns that were revised: [mean, low, high], drawing whole problems.
    A fresh sample's chance is the share of the problem's other first turns that were correct."""
    pairs = []
    for group in groups:
        passed = [
            [turn.verdict.status == "correct" for turn in each.turns] for each in group.episodes
        ]
        repaired = [float(turns[1]) for turns in passed if turns[1:] and not turns[0]]
        if repaired and len(passed) > 1:
            pairs.append((repaired, sum(turns[0] for turns in passed) / (len(passed) - 1)))
    if not pairs:
        return {}
    return {
        "second_turn": interval([own for own, _ in pairs]),
        "fresh_sample": interval([[chance] * len(own) for own, chance in pairs]),
        "difference": interval([[each - chance for each in own] for own, chance in pairs], -1),
    }
