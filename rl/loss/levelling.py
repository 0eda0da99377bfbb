"""Pays alike the replies of a group that the clock cannot tell apart.

Dividing by a group's deviation makes any difference a whole advantage, however small it was.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from rl.types import Episode, Turn, Verdict

_PART = "speed"


def levelled(episodes: Sequence[Episode]) -> list[Episode]:
    """Speedups whose ranges overlap, directly or through others, share their mean pay for speed.

    A time that the GPU has spoiled is paid as the slowest of the group is. One that the wall clock
    belies keeps the least pay, as a slow reply could bring that about.
    """
    verdicts = [turn.verdict for each in episodes for turn in each.turns]
    pay: dict[int, float] = {}
    for tie in _ties([each for each in verdicts if _PART in each.parts]):
        pay |= dict.fromkeys(map(id, tie), fmean(each.parts[_PART] for each in tie))
    if pay:
        spoiled = (
            each
            for each in verdicts
            if each.spoiled and each.details["untimed"] != "belied" and _PART in each.parts
        )
        pay |= dict.fromkeys(map(id, spoiled), min(pay.values()))

    def repaid(turn: Turn) -> Turn:
        if id(turn.verdict) not in pay:
            return turn
        # Added up anew, so that equal parts give the same reward to the last bit.
        parts = {**turn.verdict.parts, _PART: pay[id(turn.verdict)]}
        return replace(turn, verdict=replace(turn.verdict, reward=sum(parts.values()), parts=parts))

    return [replace(each, turns=list(map(repaid, each.turns))) for each in episodes]


def _ties(verdicts: Sequence[Verdict]) -> list[list[Verdict]]:
    timed = [(ends, each) for each in verdicts if (ends := each.speedup_range)]
    ties: list[list[Verdict]] = []
    reach = -math.inf
    for (low, high), verdict in sorted(timed, key=lambda pair: pair[0]):
        if low > reach:
            ties.append([])
        ties[-1].append(verdict)
        reach = max(reach, high)
    return ties
