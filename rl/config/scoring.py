"""The `[scorer]` and `[reward]` sections."""

from dataclasses import dataclass

from rl.errors import UsageError


@dataclass(frozen=True)
class ScorerConfig:
    """How kernels are judged."""

    gpus: tuple[int, ...] = ()
    """The GPUs that verify and time kernels. Empty: `run.placement` decides."""
    timeout: float = 60.0
    """Seconds that one submission may take."""
    workers: int = 0
    """Submissions judged at once. 0: one for each CPU core."""

    def __post_init__(self) -> None:
        if self.timeout <= 0:
            raise UsageError(f"scorer.timeout = {self.timeout} must be above 0.")
        if self.workers < 0:
            raise UsageError(f"scorer.workers = {self.workers} must be 0 or more.")


@dataclass(frozen=True)
class RewardConfig:
    """What a verdict is worth."""

    function: str | None = None
    """Your own reward, as "module:function" or "file.py:function". It replaces the task's."""
    compiles: float = 0.1
    """Earned when a kernel of the reply's own was compiled and launched."""
    correct: float = 0.3
    """Earned on top when the result is right."""
    slower: float = -0.1
    """Added when a correct kernel is timed at a speedup of 1 or less."""
    faster: float = 0.3
    """Added when a correct kernel is timed at a speedup above 1."""
    per_doubling: float = 0.3
    """Added for each doubling of a speedup above 1."""
    doubling_cap: float = 0.6
    """The most that doublings can add."""
