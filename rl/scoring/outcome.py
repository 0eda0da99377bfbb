"""What judging found, before it is put into words and paid for."""

from dataclasses import asdict, dataclass, field
from statistics import geometric_mean
from typing import Any

from rl.config.scoring import BASELINES
from rl.types import Status

# A speedup this close to 1 cannot be told from 1, however steady the samples were.
LEAST_NOISE = 0.01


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
class ShapeTiming:
    shape: str
    candidate: Duration
    baselines: dict[str, Duration]
    """Without those that were not timed, or failed on this problem."""
    roofline_share: float
    own_share: float
    """The share of GPU time spent in the submission's own kernels."""
    overruled: bool = False
    """The time is a mean, as the verifier's clock or the other calls belied the median."""
    plain: bool = False
    """A speedup is the plain ratio even within the noise, as KernelBench has it."""

    def as_json(self) -> dict[str, Any]:
        """Each baseline is a key of its own, and null if it has no time."""
        fields = asdict(self)
        timed = fields.pop("baselines")
        return fields | dict.fromkeys(BASELINES) | timed

    def speedup(self, baseline: str) -> float | None:
        if (other := self.baselines.get(baseline)) is None:
            return None
        ratio = other.seconds / self.candidate.seconds
        if self.plain:
            return ratio
        noise = max(LEAST_NOISE, (other.uncertainty**2 + self.candidate.uncertainty**2) ** 0.5)
        return 1.0 if abs(ratio - 1) <= min(noise, 0.1) else ratio


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str = ""
    launched: bool = False
    """A kernel of the submission's own was compiled and launched."""
    timings: tuple[ShapeTiming, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)

    def speedup(self, baseline: str) -> float | None:
        """The geometric mean over the problem's shapes. None unless that baseline has all."""
        speedups = [found for timing in self.timings if (found := timing.speedup(baseline))]
        if not speedups or len(speedups) < len(self.timings):
            return None
        return speedups[0] if len(speedups) == 1 else geometric_mean(speedups)


class Refusal(BaseException):
    """Ends judging with a status other than "correct".

    Not an `Exception`, so that a submission's own `except Exception` does not swallow it.
    """

    def __init__(self, status: Status, message: str, **details: Any) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message
        self.details = details
