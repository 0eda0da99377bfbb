"""The course of an exam on a GPU, where every call is both timed and checked."""

from collections.abc import Callable
from statistics import fmean

from rl.scoring.gpu.stopwatch import median_duration
from rl.scoring.outcome import Duration, Refusal, ShapeTiming
from rl.scoring.protocol import Device
from rl.scoring.referee.baseline import Baseline
from rl.scoring.referee.exam import Exam, Measurement
from rl.scoring.referee.roofline import impossible_seconds, roofline_seconds
from rl.scoring.referee.variations import USUAL

MOST_SAMPLES, FEWEST_SAMPLES = 11, 3
_SAMPLING_SECONDS = 0.05
# More samples are taken, twice at most, while the median is less sure than this.
_STEADY = 0.007
_EXTRA_ROUNDS = 2
# What a call may take by the referee's clock beyond its kernels: Python, the trace, the hand-over.
_OVERHEAD_SECONDS = 2e-3
_SECONDS_PER_LAUNCH = 3e-4


def examine_and_time(
    exam: Exam, device: Device, baseline: Callable[[], Baseline], shape: str
) -> ShapeTiming:
    survey = exam.survey
    exam.call([USUAL], poison=True)
    (warm,) = exam.call([USUAL])
    launching = _SECONDS_PER_LAUNCH * (survey.terms.profile.calls + 3)
    head_start = min(2 * warm.host_seconds, launching)
    samples = int(_SAMPLING_SECONDS / max(warm.seconds, 1e-9))
    samples = max(FEWEST_SAMPLES, min(MOST_SAMPLES, samples))
    # Shuffled, so that no call can be told to be one that is only checked, or only timed.
    plan = [*survey.variations, *[USUAL] * samples]
    exam.random.shuffle(plan)
    calls = exam.call(plan, head_start=head_start)

    hand_over = 8 * survey.output_bytes / device.bytes_per_second
    allowance = head_start + hand_over + _OVERHEAD_SECONDS
    for _ in range(_EXTRA_ROUNDS):
        steady = _median(calls).uncertainty <= _STEADY or samples < MOST_SAMPLES
        if steady and _least_wall_seconds(calls) - allowance <= _believable_seconds(calls):
            break
        calls += exam.call([USUAL] * samples, head_start=head_start)

    duration = _median(calls)
    outside = _least_wall_seconds(calls) - allowance
    overruled = outside > _believable_seconds(calls)
    if overruled:
        duration = Duration(outside, duration.spread, duration.samples)
    least = impossible_seconds(survey, device)
    if duration.seconds <= max(least, 1e-7):
        raise Refusal(
            "rejected",
            f"The measured {duration.seconds * 1e6:.1f} µs is less than the hardware needs for "
            f"this problem ({least * 1e6:.1f} µs), so the clock cannot be trusted.",
            impossible_time=True,
        )
    library = baseline()
    return ShapeTiming(
        shape,
        duration,
        library.eager,
        library.compiled,
        roofline_share=roofline_seconds(survey, device) / duration.seconds,
        own_share=min(1.0, fmean(call.own_share for call in calls)),
        outside_clock=overruled,
    )


def _median(calls: list[Measurement]) -> Duration:
    return median_duration([call.seconds for call in calls if call.variation is USUAL])


def _believable_seconds(calls: list[Measurement]) -> float:
    """The most by the referee's clock that still agrees with the median that is paid for."""
    return 1.2 * _median(calls).seconds


def _least_wall_seconds(calls: list[Measurement]) -> float:
    """Load on the host only ever adds time, so the quickest round is the one to believe."""
    return min(call.wall_seconds for call in calls)
