"""Times PyTorch on a problem, eagerly and through `torch.compile`."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import torch

from rl.config.scoring import COMPILE_MODES
from rl.problem_constants import constants_of
from rl.scoring.conditions import WithoutDropout
from rl.scoring.gpu.stopwatch import CALLS_PER_SAMPLE, Stopwatch, median_duration, watch_memory
from rl.scoring.outcome import Duration
from rl.scoring.verifier.reference import Reference

_MOST_CALLS, _FEWEST_CALLS = 63, 9
_SECONDS = 0.5
# Enough for a slow host to queue a deep network. A call that waits for the GPU would ask for more.
_MOST_HEAD_START = 0.2
# A kept time is of no use under another: too short a head start would flatter every submission.
METHOD = _MOST_CALLS, _FEWEST_CALLS, _SECONDS, _MOST_HEAD_START, CALLS_PER_SAMPLE
_Timed = TypeVar("_Timed")


def rival_of(reference: Reference) -> Reference:
    """What a submission is timed against: the reference, unless the problem has a baseline."""
    problem = reference.problem
    if (source := problem.baseline) is None:
        return reference
    known = constants_of(source)
    sizes = {name: value for name, value in reference.sizes.items() if name in known}
    problem = replace(problem, source=source, origin=f"the baseline of {problem.origin}")
    return Reference(problem, sizes, reference.device)


def time_baseline(
    reference: Reference, name: str, timer: Callable[[Callable[[], Any]], _Timed]
) -> _Timed | None:
    """None where `torch.compile` fails on the problem."""
    model, inputs = reference.build(0), reference.inputs(0)
    drops = "dropout" in reference.problem.source
    with WithoutDropout() if drops else contextlib.nullcontext():
        if name == "eager":
            with reference.blamed():
                return timer(lambda: model(*inputs))
        try:
            compiled = torch.compile(model, dynamic=False, mode=COMPILE_MODES[name])
            return timer(lambda: compiled(*inputs))
        except torch.OutOfMemoryError:
            raise
        except Exception:
            return None
        finally:
            torch._dynamo.reset()


def time_fixed_work(stopwatch: Stopwatch) -> float:
    """Half of it depends on the cores' clock and half on the memory's, about 25 µs each."""
    values = torch.empty(1 << 23, device="cuda")

    def work() -> None:
        torch.cuda._sleep(50_000)
        values.neg_()

    return time_on_gpu(work, stopwatch, most_calls=_FEWEST_CALLS).seconds


def time_on_gpu(
    call: Callable[[], Any], stopwatch: Stopwatch, most_calls: int = _MOST_CALLS
) -> Duration:
    call()
    torch.cuda.synchronize()
    peak = watch_memory()
    started = time.perf_counter()
    call()
    queued = time.perf_counter()
    torch.cuda.synchronize()
    calls = max(_FEWEST_CALLS, min(most_calls, int(_SECONDS / (time.perf_counter() - started))))
    peak_bytes = peak()
    stopwatch.trace.start()
    try:
        for _ in range(calls):
            stopwatch.begin_lap(head_start=min(3 * (queued - started) + 3e-4, _MOST_HEAD_START))
            call()
            torch.cuda.synchronize()
        laps = stopwatch.laps()
    finally:
        stopwatch.trace.stop()
    return replace(median_duration([lap.seconds for lap in laps[-calls:]]), peak_bytes=peak_bytes)
