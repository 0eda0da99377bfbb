"""What each turn of an episode is trained towards."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from rl.config.rollouts import RolloutsConfig
from rl.loss.levelling import levelled
from rl.types import Group, Turn

# DAPO's soft penalty rises from 0 to 1 over the last fifth of the token limit.
_OVERLONG_MARGIN = 0.2


def credit_group(group: Group, settings: RolloutsConfig, max_new_tokens: int) -> Group:
    """Where a correct reply gets no other turn, nothing that flows back may lift a failure above
    a correct rival, whatever the discount and the reward."""
    ceilings: dict[int, float] = {}
    judged = levelled(group.judged)
    for episode in judged:
        if settings.stop_when_correct and episode.solved:
            last, own = len(episode.turns) - 1, _own(episode.turns[-1], settings, max_new_tokens)
            ceilings[last] = min(own, ceilings.get(last, math.inf))
    credits = {
        episode.sample: credit_turns(episode.turns, settings, max_new_tokens, ceilings)
        for episode in judged
    }
    episodes = [replace(each, credits=credits.get(each.sample)) for each in group.episodes]
    return replace(group, episodes=episodes)


def with_advantages(group: Group, advantages: Iterable[Iterable[float | None]]) -> Group:
    """`advantages` has one for each turn of `group.judged`. What was left out stays so."""
    judged = group.judged
    try:
        rows = [[None if each is None else float(each) for each in row] for row in advantages]
    except TypeError:
        raise ValueError("it must return, for each episode, a list of numbers.") from None
    found, wanted = [len(row) for row in rows], [len(each.turns) for each in judged]
    if found != wanted:
        raise ValueError(f"it returned lists of {found} numbers for episodes of {wanted} turns.")
    if not all(each is None or math.isfinite(each) for row in rows for each in row):
        raise ValueError("it returned a number that is not finite.")
    credits = {
        episode.sample: [
            None if episode.credits and episode.credits[number] is None else advantage
            for number, advantage in enumerate(row)
        ]
        for episode, row in zip(judged, rows, strict=True)
    }
    episodes = [replace(each, credits=credits.get(each.sample)) for each in group.episodes]
    return replace(group, episodes=episodes, compared=True)


def credit_turns(
    turns: Sequence[Turn],
    settings: RolloutsConfig,
    max_new_tokens: int,
    ceilings: Mapping[int, float],
) -> list[float | None]:
    """G_t = r_t + γ·max(0, G_t+1 - r_t), up to turn t's ceiling, and None for one that is left out.

    Only an improvement flows back. A plain discounted sum would pay for failing first on purpose.
    So would a bonus, where a correct but plain reply gets no other turn; it stays put.
    """
    credits: list[float | None] = []
    later = None
    for number, turn in reversed(list(enumerate(turns))):
        own = _own(turn, settings, max_new_tokens)
        lifted = own if later is None else own + settings.discount * (later - own)
        later = max(own, min(lifted, ceilings.get(number, math.inf)))
        credits.append(None if settings.overlong == "mask" and turn.reply.cut_off else later)
        if settings.stop_when_correct:
            later -= turn.verdict.bonus
    return credits[::-1]


def _own(turn: Turn, settings: RolloutsConfig, max_new_tokens: int) -> float:
    if settings.overlong != "penalise":
        return turn.verdict.reward
    margin = _OVERLONG_MARGIN * max_new_tokens
    excess = max(0.0, len(turn.completion.tokens) - (max_new_tokens - margin))
    return turn.verdict.reward - excess / margin
