"""The `[learn]` section."""

from dataclasses import dataclass

from rl.errors import UsageError


@dataclass(frozen=True)
class LearnConfig:
    """The whole recipe of `rl learn`."""

    seeds: tuple[int, ...] = ()
    """One RL run for each, from the same warm start. Empty: `run.seed`."""
    together: bool = False
    """Train them at the same time, on the same GPUs."""

    def __post_init__(self) -> None:
        if len(set(self.seeds)) < len(self.seeds):
            raise UsageError(f"learn.seeds = {list(self.seeds)} names a seed twice.")
