"""The `[rollouts]` section."""

from dataclasses import dataclass
from typing import Literal

from rl.config.limits import at_least, between
from rl.errors import UsageError


@dataclass(frozen=True)
class RolloutsConfig:
    """How a step's episodes are gathered."""

    turns: int = 1
    """The most replies in an episode. After each, the model sees the Scorer's feedback."""
    stop_when_correct: bool = True
    """End an episode at its first correct reply. Otherwise later turns may make it faster."""
    keep_reasoning: bool = True
    """Whether later turns see the reasoning of earlier replies, or only what followed it."""
    discount: float = 0.4
    """The share of a later turn's improvement that the turn before it is credited with."""
    max_staleness: int = 0
    """How many versions generation may run ahead of training. 0 is strictly on-policy."""
    in_flight_updates: bool = False
    """A sync does not wait for the replies being written: they go on under the new weights."""
    refill_groups: int = 0
    """The most extra groups a step may draw, to replace those whose rewards were all equal."""
    curriculum: bool = False
    """Start at the lowest level, and open the next as the pass rate allows."""
    promotion_rate: float = 0.3
    """The pass rate of the highest open level at which the next opens."""
    overlong: Literal["keep", "mask", "penalise"] = "keep"
    """Replies that hit the token limit: train as scored, leave out, or penalise by length."""

    def __post_init__(self) -> None:
        at_least("rollouts.turns", self.turns, 1)
        between("rollouts.discount", self.discount, 0, 1)
        at_least("rollouts.max_staleness", self.max_staleness, 0)
        if self.in_flight_updates and not self.max_staleness:
            raise UsageError(
                "rollouts.in_flight_updates needs rollouts.max_staleness of 1 or more. With 0, no "
                "reply is in flight during a sync."
            )
        at_least("rollouts.refill_groups", self.refill_groups, 0)
        between("rollouts.promotion_rate", self.promotion_rate, 0, 1)
