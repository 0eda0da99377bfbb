"""What a `Judge` asks of a verifier, and is told. Importing this does not load torch."""

from dataclasses import dataclass
from pathlib import Path

from rl.config.scoring import ScorerConfig
from rl.problem import Problem
from rl.scoring.protocol import Device, Rules, Sketch

NO_MEMORY = "checking it takes more memory than the GPU has free"


@dataclass(frozen=True)
class Start:
    config: ScorerConfig
    baselines: tuple[str, ...]
    shares_gpu: bool
    environment: dict[str, str]
    """The caller's, for problems that load models. It never passes through the fork server."""
    timed: bool = True


@dataclass(frozen=True)
class Study:
    """Answered with a `Brief`."""

    problem: Problem


@dataclass(frozen=True)
class CompileAhead:
    """Fills PyTorch's cache, which the verifiers of a fork server share. Answered with None."""

    problem: Problem
    lock: Path
    """By which several verifiers take turns on one GPU."""


@dataclass(frozen=True)
class Brief:
    rules: Rules
    device: Device
    sketches: tuple[Sketch, ...]
    scaled_sizes: tuple[str, ...]
    unfit: tuple[str, ...]
    too_large: str | None = None
    """Why this machine cannot judge the problem."""

    @property
    def short_of_memory(self) -> bool:
        """Which may pass, so such a brief is not kept."""
        return self.too_large == NO_MEMORY


@dataclass(frozen=True)
class Examine:
    """Comes with the candidate's channel. Answered with an `Outcome` or a `CandidateGone`."""

    problem: Problem
    code: str
    pid: int
    seed: int
    seconds: float
    compiled_ahead: bool
    awaited: frozenset[int] = frozenset()
    """The seeds that later submissions will come with, whose trials are worth keeping."""
