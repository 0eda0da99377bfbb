"""What each turn of an episode is trained towards."""

from collections.abc import Sequence

from rl.config.rollouts import RolloutsConfig
from rl.types import Turn

# DAPO's soft penalty rises from 0 to 1 over the last fifth of the token limit.
_OVERLONG_MARGIN = 0.2


def credit_turns(
    turns: Sequence[Turn], settings: RolloutsConfig, max_new_tokens: int
) -> list[float | None]:
    """G_t = r_t + γ·max(0, G_t+1 - r_t), and None for a turn that is left out.

    Only an improvement flows back. A plain discounted sum would pay for failing first on purpose.
    So would a bonus for speed, where a correct but slow reply gets no other turn; it stays put.
    """
    credits: list[float | None] = []
    later = None
    for turn in reversed(turns):
        own = turn.verdict.reward
        if settings.overlong == "penalise":
            margin = _OVERLONG_MARGIN * max_new_tokens
            own -= max(0.0, len(turn.completion.tokens) - (max_new_tokens - margin)) / margin
        later = own if later is None else own + settings.discount * max(0.0, later - own)
        credits.append(None if settings.overlong == "mask" and turn.reply.cut_off else later)
        if settings.stop_when_correct:
            later -= max(turn.verdict.parts.get("speed", 0.0), 0.0)
    return credits[::-1]
