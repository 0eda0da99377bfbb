"""What the sweep measures on the GPU. Each function runs in a process apart from the Scorer."""

import functools
import timeit
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import astuple
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import torch
from triton.runtime import driver
from triton.testing import do_bench

from benchmarks.problems.schedules.compiling import model_and_inputs, model_as_written, model_of
from rl.forms.schedule import Schedule
from rl.problem import Problem
from rl.scoring.conditions import set_matmul_precision
from rl.scoring.gpu.stopwatch import Stopwatch, median_duration
from rl.scoring.protocol import Rules
from rl.scoring.verifier.baseline import time_on_gpu

Call = Callable[[], Any]
# A lap in which the GPU has waited for Python is run again, with a longer head start.
_HEAD_STARTS, _LONGEST_GAP = (3e-4, 2e-3, 2e-2), 5e-6
_LAPS_AT_ONCE, _CHECKED_VALUES, _LARGEST_ERROR = 64, 1 << 14, 5e-3
# After two calls each: those within this factor of the fastest, how many at most, and their calls.
_LEADING, _LEADERS, _LEADERS_CALLS, _EAGER_CALLS = 1.08, 5, 9, 18
# Behind a call of this length the queue is full anyway, and the card has time to throttle.
_LONG_CALL = 2e-4
_QUEUED_CALLS, _FLOORS = 20, 9

stopwatch = functools.cache(Stopwatch)


def time_schedules(
    folder: Path, problem: Problem, first: Sequence[Schedule], others: Sequence[Schedule]
) -> dict[str, Any]:
    """By the Scorer's clock. A sample of each result is checked here; the Scorer checks the
    fastest in full."""
    reference, inputs = on_gpu(problem.source)
    expected = reference(*inputs).flatten()
    places = torch.randint(len(expected), (_CHECKED_VALUES,), device="cuda")
    expected = expected[places].float()
    calls: dict[Schedule, Call] = {}
    wrong: list[str] = []

    def sample(call: Call) -> torch.Tensor:
        result = call().flatten()
        found = result[places]
        result.index_fill_(0, places, torch.nan)  # The next result may get this memory.
        return found

    def in_a_row(some: Sequence[Schedule], count: int) -> dict[Schedule, list[float]]:
        """As the Scorer calls them. After another kernel, one waits 0.4 µs for its own code."""
        laps = _laps([calls[each] for each in some for _ in range(count)])
        return {each: laps[at * count : (at + 1) * count] for at, each in enumerate(some)}

    def time_once(some: Sequence[Schedule]) -> dict[Schedule, float]:
        calls.update({s: functools.partial(model_of(folder, problem, s), *inputs) for s in some})
        samples = torch.stack([sample(calls[each]) for each in some])
        close = ((samples - expected).norm(dim=1) < _LARGEST_ERROR * expected.norm()).tolist()
        right = [each for each, is_close in zip(some, close, strict=True) if is_close]
        wrong.extend(str(each) for each, is_close in zip(some, close, strict=True) if not is_close)
        return {each: min(laps) for each, laps in in_a_row(right, 2).items()}

    seconds = climb(first, others, time_once)
    confirm(seconds, lambda some: in_a_row(some, _LEADERS_CALLS))
    eager, given = on_gpu(problem.baseline) if problem.baseline else (reference, inputs)
    baseline = time_on_gpu(lambda: eager(*given), stopwatch(), _EAGER_CALLS).seconds
    # PyTorch's default, which the Scorer forbids. The next `on_gpu` forbids it again.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = True
    rounding = time_on_gpu(lambda: eager(*given), stopwatch(), _EAGER_CALLS).seconds
    table = {str(each): time for each, time in seconds.items()}
    return {"eager": baseline, "eager_with_fp16_sums": rounding, "seconds": table, "wrong": wrong}


def climb(
    first: Sequence[Schedule],
    others: Sequence[Schedule],
    time: Callable[[Sequence[Schedule]], dict[Schedule, float]],
) -> dict[Schedule, float]:
    """Times `first`, and then those of `others` that are one choice away from the fastest so far,
    until there is none."""
    seconds: dict[Schedule, float] = {}
    waiting = {each: astuple(each) for each in others}
    while first:
        seconds |= time(first)
        if not seconds:
            break
        best = astuple(min(seconds, key=seconds.__getitem__))
        first = [each for each, choices in waiting.items() if _differences(choices, best) == 1]
        for each in first:
            del waiting[each]
    return seconds


def confirm(
    seconds: dict[Schedule, float],
    laps: Callable[[Sequence[Schedule]], dict[Schedule, list[float]]],
) -> None:
    """Times the leaders at more length, until the fastest is one of those that were."""
    unsure = sorted(seconds, key=seconds.__getitem__)
    while unsure and seconds[unsure[0]] == min(seconds.values()):
        limit = _LEADING * seconds[unsure[0]]
        leaders = [each for each in unsure[:_LEADERS] if seconds[each] <= limit]
        seconds |= {each: median_duration(own).seconds for each, own in laps(leaders).items()}
        del unsure[: len(leaders)]


def time_briefly(call: Call) -> float:
    call()
    seconds = min(_laps([call] * 2))
    if seconds > _LONG_CALL:
        return seconds
    return median_duration(_laps([call] * _LEADERS_CALLS)).seconds


def get_ready() -> None:
    torch.empty(1, device="cuda")


def time_nothing() -> float:
    return time_on_gpu(_nothing, stopwatch()).seconds


def bench_nothing() -> float:
    """From one do_bench to the next, it moves by half a microsecond."""
    return median(_bench_briefly(_nothing, queued=True) for _ in range(_FLOORS))


def time_by_do_bench(
    folder: Path, problem: Problem, schedule: Schedule, seconds: float
) -> dict[str, list[float]]:
    """The kernel's time and eager PyTorch's: as do_bench gives them, and with the queue kept full.
    Its own head start is one flush of L2, so it times what a call's Python takes beyond that.
    A short call also gets its time on the `host`."""
    reference, inputs = on_gpu(problem.source)
    eager, given = on_gpu(problem.baseline) if problem.baseline else (reference, inputs)
    own = model_as_written(folder, problem, schedule)
    calls = lambda: own(*inputs), lambda: eager(*given)
    if seconds > _LONG_CALL:
        times = [_bench(each) for each in calls]
        return {"as_it_is": times, "queued": times}
    return {
        "as_it_is": [_bench_briefly(each, queued=False) for each in calls],
        "queued": [_bench_briefly(each, queued=True) for each in calls],
        "host": [timeit.timeit(each, number=_QUEUED_CALLS) / _QUEUED_CALLS for each in calls],
    }


def on_gpu(source: str) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    set_matmul_precision(Rules(allow_tf32=True))
    return model_and_inputs(source, "cuda")


def _nothing() -> None:
    torch.cuda._sleep(1)


def _bench(call: Call, **milliseconds: int) -> float:
    return float(do_bench(call, return_mode="median", **milliseconds)) / 1e3


def _bench_briefly(call: Call, queued: bool) -> float:
    def wait_and_clear(cache: torch.Tensor) -> None:
        torch.cuda._sleep(1_000_000)  # About 0.5 ms.
        cache.zero_()

    waiting = mock.patch.object(driver.active, "clear_cache", wait_and_clear)
    with waiting if queued else nullcontext():
        return _bench(call, warmup=2, rep=20)


def _differences(one: tuple[Any, ...], other: tuple[Any, ...]) -> int:
    return sum(a != b for a, b in zip(one, other, strict=True))


def _laps(calls: Sequence[Call]) -> list[float]:
    watch, seconds = stopwatch(), [0.0] * len(calls)
    waiting = list(range(len(calls)))
    watch.trace.start()
    try:
        for head_start in _HEAD_STARTS:
            due, waiting = waiting, []
            for first in range(0, len(due), _LAPS_AT_ONCE):
                for at in (some := due[first : first + _LAPS_AT_ONCE]):
                    watch.begin_lap(head_start)
                    calls[at]()
                for at, lap in zip(some, watch.laps()[-len(some) :], strict=True):
                    seconds[at] = lap.seconds
                    busy = sum(each.end - each.start for each in lap.activities) / 1e9
                    waiting += [at] * (lap.seconds - busy > _LONGEST_GAP)
    finally:
        watch.trace.stop()
    return seconds
