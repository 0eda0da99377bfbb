"""The course of an exam on a GPU, where every call is both timed and checked."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean

from pydantic import TypeAdapter, ValidationError

from rl.scoring.gpu.stopwatch import CALLS_PER_SAMPLE, median_duration
from rl.scoring.outcome import (
    MOST_KERNELS,
    NAME_LENGTH,
    Duration,
    KernelTime,
    Refusal,
    ShapeTiming,
    Spoiled,
)
from rl.scoring.protocol import Device
from rl.scoring.session import forged
from rl.scoring.verifier.exam import Exam, Measurement
from rl.scoring.verifier.pace import SpoiledBaseline
from rl.scoring.verifier.roofline import impossible_seconds, roofline
from rl.scoring.verifier.variations import USUAL

MOST_SAMPLES, FEWEST_SAMPLES = 6, 2
_SAMPLING_SECONDS = 0.05
# And of the head starts before those calls, which are long in a deep network.
_WAITING_SECONDS = 0.5
# More samples are taken, twice at most, while the median is less sure than this.
_STEADY = 0.01
_EXTRA_ROUNDS = 2
# A submission that takes this many times the leader's time gets the fewest samples.
_PLAINLY_SLOW = 1.5
# How much slower than its median a submission may be by other measures, and still be believed.
_LEEWAY = 1.25
# What the verifier's clock counts beyond the kernels: Python, the trace, the hand-over. Three times
# what a quick host takes, as doubting an honest clock costs its kernel the pay for speed.
_SECONDS_PER_CALL, _SECONDS_PER_ROUND = 2.5e-3, 9e-3
_SECONDS_PER_LAUNCH = 3e-4
# In a deep network, handing each running statistic over and reading each operator's trace add up.
# So do the views and copies between its kernels, which all pass the observer.
_FEW_STEPS, _SECONDS_PER_STEP = 32, 3e-4
# CUDA's queue is full by then, and the wait counts towards `scorer.kernel_timeout`.
_MOST_HEAD_START = 0.5
_SHORTEST_KERNEL = 3e-7
_KERNELS = TypeAdapter(tuple[KernelTime, ...])


@dataclass
class Leader:
    """The quickest time so far at one shape of a problem."""

    seconds: float = math.inf

    def outruns(self, seconds: float) -> bool:
        return seconds > _PLAINLY_SLOW * self.seconds


def examine_and_time(
    exam: Exam,
    device: Device,
    baseline: Callable[[], dict[str, Duration]],
    shape: str,
    allows_libraries: bool = False,
    leader: Leader | None = None,
    slowness: float = 1.0,
) -> ShapeTiming:
    """`slowness` is the host's, by the verifier's own measure."""
    survey, leader = exam.survey, leader or Leader()
    operators = survey.terms.profile.calls
    launching = _SECONDS_PER_LAUNCH * (operators + 3) + _for_depth(operators)
    # A library call's result may be the answer on the usual inputs, as before a clamp.
    failing = survey.variations if allows_libraries else ()
    warm = exam.warm_up(min(slowness * launching, _MOST_HEAD_START), failing)
    # A delay of the host's between two launches would count. One before the first does not.
    if sum(kernel.launches for kernel in kernels_in(exam.kernels)) > 1:
        launching *= slowness
    head_start = min(2 * warm.host_seconds, launching, _MOST_HEAD_START)
    affordable = min(
        _SAMPLING_SECONDS / max(warm.seconds, 1e-9), _WAITING_SECONDS / max(head_start, 1e-9)
    )
    samples = max(FEWEST_SAMPLES, min(MOST_SAMPLES, int(affordable / CALLS_PER_SAMPLE)))
    first = FEWEST_SAMPLES if leader.outruns(warm.seconds) else samples
    # Shuffled, so that no call can be told to be one that is only checked, or only timed.
    plan = [*survey.variations, *[USUAL] * (first * CALLS_PER_SAMPLE)]
    exam.random.shuffle(plan)
    renewal = exam.random.randrange(len(plan)) if survey.weight_bytes else 0
    calls = exam.call(plan[:renewal], head_start=head_start)
    exam.renew_weights()
    calls += exam.call(plan[renewal:], head_start=head_start)

    hand_over = 8 * survey.output_bytes / device.bytes_per_second
    around = _SECONDS_PER_CALL + _for_depth(operators + len(survey.terms.state))
    allowance = head_start + hand_over + slowness * around, slowness * _SECONDS_PER_ROUND
    for _ in range(_EXTRA_ROUNDS):
        median = _median(calls)
        outside, inside = (mean / median.seconds for mean in _least_means(calls, *allowance))
        believed = max(outside, inside) <= _LEEWAY
        steady = median.uncertainty <= _STEADY or samples < MOST_SAMPLES
        if believed and (leader.outruns(median.seconds) or (steady and median.samples >= samples)):
            break
        if inside > _LEEWAY >= outside:
            # In a few calls the GPU may have run out of work before the last launch. The allowance
            # does not grow with it, so a round before must have satisfied the wall clock.
            head_start *= 2
        missing = samples - median.samples
        # Over half as long as the first round, or it could not clear that one of doubt.
        more = max(missing if missing > 0 else samples, len(plan) // (2 * CALLS_PER_SAMPLE) + 1)
        calls += exam.call([USUAL] * CALLS_PER_SAMPLE * more, head_start=head_start)

    duration, mean = _median(calls), max(_least_means(calls, *allowance))
    spoiled: Spoiled | None = "belied" if mean > _LEEWAY * duration.seconds else None
    least = impossible_seconds(survey, device)
    if duration.seconds <= max(least, _SHORTEST_KERNEL):
        raise Refusal(
            "rejected",
            f"The measured {duration.seconds * 1e6:.1f} µs is less than the hardware needs for "
            f"this problem ({least * 1e6:.1f} µs), so the clock cannot be trusted.",
            impossible_time=True,
        )
    baselines: dict[str, Duration] = {}
    if not spoiled:
        leader.seconds = min(leader.seconds, duration.seconds)
        try:
            baselines = baseline()
        except SpoiledBaseline as error:
            spoiled = error.cause
    floor, bound = roofline(survey, device)
    return ShapeTiming(
        shape,
        replace(duration, peak_bytes=min(call.peak_bytes for call in calls)),
        baselines,
        roofline_share=floor / duration.seconds,
        own_share=min(1.0, fmean(call.own_share for call in calls)),
        spoiled=spoiled,
        plain=survey.terms.as_kernelbench,
        bound=bound,
    )


def kernels_in(account: object) -> tuple[KernelTime, ...]:
    """From what the submission's process says of them."""
    try:
        kernels = _KERNELS.validate_python(account)
    except ValidationError:
        raise forged() from None
    sound = all(
        len(each.name) <= NAME_LENGTH
        and all(
            0 <= number < 1e9
            for number in (each.seconds, each.launches, each.registers, each.spilled_bytes or 0)
        )
        for each in kernels
    )
    if not sound or len(kernels) > MOST_KERNELS:
        raise forged()
    return kernels


def _for_depth(steps: int) -> float:
    return _SECONDS_PER_STEP * max(steps - _FEW_STEPS, 0)


def _median(calls: list[Measurement]) -> Duration:
    return median_duration([call.seconds for call in calls if call.variation is USUAL])


def _least_means(
    calls: list[Measurement], per_call: float, per_round: float
) -> tuple[float, float]:
    """What a call must have cost on average, even in the quickest round, by two measures.

    The verifier's clock shows a forged one. The mean of the reported times shows one call that does
    the work of a whole round, so that the others, and the median, have nothing to do.
    """
    # The allowance for a round would swamp one of a few calls.
    most = max(call.round_calls for call in calls)
    calls = [call for call in calls if 2 * call.round_calls > most]
    outside = min((call.round_wall_seconds - per_round) / call.round_calls for call in calls)
    return outside - per_call, min(call.round_seconds for call in calls)
