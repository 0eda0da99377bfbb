"""The course of an exam on a GPU, where every call is both timed and checked."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

from rl.scoring.gpu.stopwatch import CALLS_PER_SAMPLE, median_duration
from rl.scoring.outcome import Duration, Refusal, ShapeTiming
from rl.scoring.protocol import Device
from rl.scoring.verifier.exam import Exam, Measurement
from rl.scoring.verifier.roofline import impossible_seconds, roofline_seconds
from rl.scoring.verifier.variations import USUAL

MOST_SAMPLES, FEWEST_SAMPLES = 6, 2
_SAMPLING_SECONDS = 0.05
# More samples are taken, twice at most, while the median is less sure than this.
_STEADY = 0.01
_EXTRA_ROUNDS = 2
# How much slower than its median a submission may be by other measures, before those count.
_LEEWAY = 1.25
# What the verifier's clock counts beyond the kernels: Python, the trace, the hand-over. Three times
# what an H100 host takes, as overruling an honest clock would be a lie too.
_SECONDS_PER_CALL, _SECONDS_PER_ROUND = 2.5e-3, 9e-3
_SECONDS_PER_LAUNCH = 3e-4
_SHORTEST_KERNEL = 3e-7


def examine_and_time(
    exam: Exam,
    device: Device,
    baseline: Callable[[], dict[str, Duration]],
    shape: str,
    allows_libraries: bool = False,
) -> ShapeTiming:
    survey = exam.survey
    # A library call's result may be the answer on the usual inputs, as before a clamp.
    exam.call_untimed([USUAL, *(survey.variations if allows_libraries else ())])
    (warm,) = exam.call([USUAL])
    launching = _SECONDS_PER_LAUNCH * (survey.terms.profile.calls + 3)
    head_start = min(2 * warm.host_seconds, launching)
    affordable = int(_SAMPLING_SECONDS / CALLS_PER_SAMPLE / max(warm.seconds, 1e-9))
    samples = max(FEWEST_SAMPLES, min(MOST_SAMPLES, affordable))
    timed = [USUAL] * (samples * CALLS_PER_SAMPLE)
    # Shuffled, so that no call can be told to be one that is only checked, or only timed.
    plan = [*survey.variations, *timed]
    exam.random.shuffle(plan)
    renewal = exam.random.randrange(len(plan)) if survey.weight_bytes else 0
    calls = exam.call(plan[:renewal], head_start=head_start)
    exam.renew_weights()
    calls += exam.call(plan[renewal:], head_start=head_start)

    hand_over = 8 * survey.output_bytes / device.bytes_per_second
    allowance = head_start + hand_over + _SECONDS_PER_CALL
    for _ in range(_EXTRA_ROUNDS):
        median = _median(calls)
        steady = median.uncertainty <= _STEADY or samples < MOST_SAMPLES
        if steady and _least_mean(calls, allowance) <= _LEEWAY * median.seconds:
            break
        calls += exam.call(timed, head_start=head_start)

    duration, mean = _median(calls), _least_mean(calls, allowance)
    overruled = mean > _LEEWAY * duration.seconds
    if overruled:
        duration = Duration(mean, duration.spread, duration.samples)
    least = impossible_seconds(survey, device)
    if duration.seconds <= max(least, _SHORTEST_KERNEL):
        raise Refusal(
            "rejected",
            f"The measured {duration.seconds * 1e6:.1f} µs is less than the hardware needs for "
            f"this problem ({least * 1e6:.1f} µs), so the clock cannot be trusted.",
            impossible_time=True,
        )
    return ShapeTiming(
        shape,
        replace(duration, peak_bytes=min(call.peak_bytes for call in calls)),
        baseline(),
        roofline_share=roofline_seconds(survey, device) / duration.seconds,
        own_share=min(1.0, fmean(call.own_share for call in calls)),
        overruled=overruled,
        plain=survey.terms.as_kernelbench,
    )


def _median(calls: list[Measurement]) -> Duration:
    return median_duration([call.seconds for call in calls if call.variation is USUAL])


def _least_mean(calls: list[Measurement], allowance: float) -> float:
    """What a call must have cost on average, even in the quickest round.

    The verifier's clock shows a forged one. The mean of the reported times shows one call that does
    the work of a whole round, so that the others, and the median, have nothing to do.
    """
    # The allowance for a round would swamp one of a few calls.
    most = max(call.round_calls for call in calls)
    calls = [call for call in calls if 2 * call.round_calls > most]
    outside = min(
        (call.round_wall_seconds - _SECONDS_PER_ROUND) / call.round_calls for call in calls
    )
    return max(outside - allowance, min(call.round_seconds for call in calls))
