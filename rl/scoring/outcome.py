"""What judging found, before it is put into words and paid for."""

from dataclasses import asdict, dataclass, field
from statistics import geometric_mean
from typing import Any, Literal

from rl.config.scoring import BASELINES
from rl.types import Status

# A speedup this close to 1 cannot be told from 1, however steady the samples were.
LEAST_NOISE = 0.01
# However unsteady they were, a greater difference than this counts.
MOST_NOISE = 0.1
# Why a time cannot be trusted: the verifier's clock or the other calls belie it, another program
# has work on the GPU, or the GPU's pace keeps changing.
Spoiled = Literal["belied", "crowded", "drifting"]
MOST_KERNELS, NAME_LENGTH = 32, 80


@dataclass(frozen=True)
class Duration:
    """The median of several samples."""

    seconds: float
    spread: float
    """Half the interquartile range, as a share of the median."""
    samples: int
    peak_bytes: int | None = None
    """The most GPU memory that a call held, beyond its inputs and weights."""

    @property
    def uncertainty(self) -> float:
        """About two standard errors of the median, as a share of it."""
        return 3.7 * self.spread / self.samples**0.5


@dataclass(frozen=True)
class KernelTime:
    """One kernel's part in a call, by the submission's process's own account. It earns nothing."""

    name: str
    seconds: float
    """Of all its launches."""
    launches: int
    registers: int
    """Of each thread."""
    spilled_bytes: int | None
    """Each thread's local memory. Known for Triton's kernels only."""
    own: bool = True
    """False for one that PyTorch launched."""


@dataclass(frozen=True)
class ShapeTiming:
    shape: str
    candidate: Duration
    baselines: dict[str, Duration]
    """Without those that were not timed, or failed on this problem."""
    roofline_share: float
    own_share: float
    """The share of GPU time spent in the submission's own kernels."""
    spoiled: Spoiled | None = None
    plain: bool = False
    """A speedup is the plain ratio even within the noise, as KernelBench has it."""
    bound: Literal["bytes", "flops"] | None = None
    """Which of the two sets the roofline."""
    kernels: tuple[KernelTime, ...] = ()
    """The longest first."""

    def as_json(self) -> dict[str, Any]:
        """Each baseline is a key of its own, and null if it has no time."""
        fields = asdict(self)
        timed = fields.pop("baselines")
        fields["kernels"] = list(fields["kernels"])
        return fields | dict.fromkeys(BASELINES) | timed

    def baseline(self, name: str) -> Duration | None:
        if self.spoiled:
            return None
        if name == "best":
            return min(self.baselines.values(), key=lambda each: each.seconds, default=None)
        return self.baselines.get(name)

    def speedup(self, baseline: str) -> float | None:
        if (other := self.baseline(baseline)) is None:
            return None
        ratio = other.seconds / self.candidate.seconds
        if self.plain:
            return ratio
        noise = max(LEAST_NOISE, (other.uncertainty**2 + self.candidate.uncertainty**2) ** 0.5)
        return 1.0 if abs(ratio - 1) <= min(noise, MOST_NOISE) else ratio


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str = ""
    launched: bool = False
    """A kernel of the submission's own was compiled and launched."""
    timings: tuple[ShapeTiming, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    crowded_out: bool = False
    """Others held the GPU memory that it asked for."""
    settled: bool = False
    """Its process runs no kernel and holds no memory that others may need, so the GPU can go on to
    other work before it is gone."""

    @property
    def spoiled(self) -> Spoiled | None:
        return next((timing.spoiled for timing in self.timings if timing.spoiled), None)

    def speedup(self, baseline: str) -> float | None:
        """The geometric mean over the problem's shapes. None unless that baseline has all."""
        speedups = [found for timing in self.timings if (found := timing.speedup(baseline))]
        if not speedups or len(speedups) < len(self.timings):
            return None
        return speedups[0] if len(speedups) == 1 else geometric_mean(speedups)

    def speedup_range(self, baseline: str) -> tuple[float, float] | None:
        """Where the submission's own noise leaves it. Its rivals share the baseline's."""
        ends = []
        for timing in self.timings:
            if (other := timing.baseline(baseline)) is None:
                return None
            ratio = other.seconds / timing.candidate.seconds
            noise = 1 + min(max(LEAST_NOISE, timing.candidate.uncertainty), MOST_NOISE / 2)
            ends.append((ratio / noise, ratio * noise))
        if not ends:
            return None
        return geometric_mean(low for low, _ in ends), geometric_mean(high for _, high in ends)


class Refusal(BaseException):
    """Ends judging with a status other than "correct".

    Not an `Exception`, so that a submission's own `except Exception` does not swallow it.
    """

    def __init__(self, status: Status, message: str, **details: Any) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message
        self.details = details


class CrowdedOut(Refusal):
    """Others hold the GPU memory that the submission asked for."""
