"""The `[eval]` section."""

from dataclasses import dataclass

from rl.config.generation import LOWEST_TEMPERATURE, check_truncation
from rl.config.limits import at_least, between
from rl.config.search import check_server
from rl.errors import UsageError
from rl.types import Truncation


@dataclass(frozen=True)
class EvalConfig:
    """How a model is measured, by `rl eval` and during training."""

    every: int = 0
    """Steps between evaluations in training, which then also begins and ends with one."""
    sources: tuple[str, ...] = ()
    """The problems to measure on, which training may not hold. Empty: those of `[tasks]`."""
    ids: tuple[str, ...] = ()
    """Only these problems. Without `sources` they are from `tasks.sources`, and not trained on."""
    share: float = 0.0
    """Measure on this share of each level of `[tasks]`, and train on the rest."""
    levels: tuple[int, ...] = ()
    """Keep only these levels."""
    samples: int = 8
    """Replies to each problem."""
    temperature: float = 0.7
    """The sampling temperature."""
    top_p: float = 1.0
    """Sample from the fewest tokens that make up this share, whatever training does."""
    top_k: int = 0
    """Sample from this many of the likeliest tokens. 0 keeps all, and 1 is greedy."""
    max_new_tokens: int | None = None
    """The longest reply. By default the Generator's."""
    turns: int = 1
    """The most replies in an episode. The best one counts."""
    kernels: str | None = None
    """A folder of ready kernels, named after their problems, for `rl eval` to judge instead."""
    both_checks: bool = False
    """`rl eval` judges the same replies by the strict rules and by KernelBench's, side by side."""
    server: str | None = None
    """An OpenAI-compatible base URL, which `rl eval` asks for `model.name`."""
    api_key_variable: str | None = None
    """The environment variable with that server's key, as for `optimize.api_key_variable`."""

    def __post_init__(self) -> None:
        at_least("eval.every", self.every, 0)
        between("eval.share", self.share, 0, 0.9)
        if self.share and (self.sources or self.ids):
            other = "eval.sources" if self.sources else "eval.ids"
            raise UsageError(f"eval.share and {other} both choose what is held out. Keep one.")
        at_least("eval.samples", self.samples, 1)
        at_least("eval.temperature", self.temperature, LOWEST_TEMPERATURE)
        check_truncation("eval", self.truncation)
        at_least("eval.turns", self.turns, 1)
        check_server("eval", self.server)
        if self.kernels is not None and self.server:
            raise UsageError("eval.kernels asks no model, so eval.server cannot apply.")
        if self.max_new_tokens is not None:
            at_least("eval.max_new_tokens", self.max_new_tokens, 1)

    @property
    def truncation(self) -> Truncation:
        return Truncation(self.top_p, self.top_k)

    @property
    def holds_out(self) -> bool:
        return bool(self.sources or self.ids or self.share)
