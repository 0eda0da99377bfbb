"""What the sweep measures on the GPU. Each function runs in a process apart from the Scorer."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import torch
from triton.testing import do_bench

from benchmarks.problems.schedules.compiling import model_and_inputs, model_of
from rl.forms.schedule import Schedule
from rl.problem import Problem
from rl.scoring.conditions import set_matmul_precision
from rl.scoring.gpu.stopwatch import Stopwatch, median_duration
from rl.scoring.protocol import Rules
from rl.scoring.verifier.baseline import time_on_gpu

Call = Callable[[], Any]
# Python queues a call in about as long as the second, so it keeps the lead that the first gives.
_FIRST_HEAD_START, _HEAD_START = 2e-3, 2e-4
_LAPS_AT_ONCE, _CHECKED_VALUES, _LARGEST_ERROR = 64, 1 << 14, 5e-3
# After one call each: those within this factor of the fastest, how many at most, and their calls.
_ROUNDS = ((2.0, 200, 2), (1.08, 6, 9))
_EAGER_CALLS = 18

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

    def time_once(some: Sequence[Schedule]) -> dict[Schedule, float]:
        calls.update({s: functools.partial(model_of(folder, problem, s), *inputs) for s in some})
        samples = torch.stack([sample(calls[each]) for each in some])
        close = ((samples - expected).norm(dim=1) < _LARGEST_ERROR * expected.norm()).tolist()
        right = [each for each, is_close in zip(some, close, strict=True) if is_close]
        wrong.extend(str(each) for each, is_close in zip(some, close, strict=True) if not is_close)
        return dict(zip(right, _laps([calls[each] for each in right]), strict=True))

    seconds = climb(first, others, time_once)
    for factor, most, count in _ROUNDS if seconds else ():
        ranked = sorted(seconds, key=seconds.__getitem__)
        leaders = [each for each in ranked[:most] if seconds[each] <= factor * seconds[ranked[0]]]
        laps = _laps([calls[each] for each in leaders] * count)
        for place, each in enumerate(leaders):
            own = laps[place :: len(leaders)]
            # Three calls make one of the Scorer's samples.
            seconds[each] = median_duration(own).seconds if count > 3 else min(*own, seconds[each])
    eager, given = on_gpu(problem.baseline) if problem.baseline else (reference, inputs)
    baseline = time_on_gpu(lambda: eager(*given), stopwatch(), _EAGER_CALLS).seconds
    table = {str(each): time for each, time in seconds.items()}
    return {"eager": baseline, "seconds": table, "wrong": wrong}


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


def get_ready() -> None:
    torch.empty(1, device="cuda")


def time_nothing() -> float:
    return time_on_gpu(_nothing, stopwatch()).seconds


def bench_nothing() -> float:
    return _bench(_nothing)


def time_by_do_bench(folder: Path, problem: Problem, schedule: Schedule) -> dict[str, Any]:
    own, (reference, inputs) = model_of(folder, problem, schedule), on_gpu(problem.source)
    eager, given = on_gpu(problem.baseline) if problem.baseline else (reference, inputs)
    return {"seconds": _bench(lambda: own(*inputs)), "eager": _bench(lambda: eager(*given))}


def on_gpu(source: str) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    set_matmul_precision(Rules(allow_tf32=True))
    return model_and_inputs(source, "cuda")


def _nothing() -> None:
    torch.cuda._sleep(1)


def _bench(call: Call) -> float:
    return float(do_bench(call, return_mode="median")) / 1e3


def _differences(one: tuple[Any, ...], other: tuple[Any, ...]) -> int:
    return sum(a != b for a, b in zip(one, other, strict=True))


def _laps(calls: Sequence[Call]) -> list[float]:
    watch, found = stopwatch(), []
    watch.trace.start()
    try:
        for first in range(0, len(calls), _LAPS_AT_ONCE):
            for number, call in enumerate(some := calls[first : first + _LAPS_AT_ONCE]):
                watch.begin_lap(_HEAD_START if number else _FIRST_HEAD_START)
                call()
            found += [lap.seconds for lap in watch.laps()[-len(some) :]]
    finally:
        watch.trace.stop()
    return found
