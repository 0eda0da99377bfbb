"""What judging found, before it is put into words and paid for."""

from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import Any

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

    @property
    def uncertainty(self) -> float:
        """About two standard errors of the median, as a share of it."""
        return 3.7 * self.spread / self.samples**0.5


@dataclass(frozen=True)
class ShapeTiming:
    shape: str
    candidate: Duration
    eager: Duration
    compiled: Duration | None
    """None where `torch.compile` was not timed, or failed on this problem."""
    roofline_share: float
    own_share: float
    """The share of GPU time spent in the submission's own kernels."""
    overruled: bool = False
    """The time is a mean, as the referee's clock or the other calls belied the median."""

    def speedup(self, baseline: str) -> float:
        other = self.compiled if baseline == "compiled" and self.compiled else self.eager
        ratio = other.seconds / self.candidate.seconds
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
        """The geometric mean over the problem's shapes."""
        speedups = [timing.speedup(baseline) for timing in self.timings]
        if not speedups:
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
