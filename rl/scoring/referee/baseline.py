"""Times PyTorch on a problem, eagerly and through `torch.compile`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from rl.scoring.gpu.stopwatch import Stopwatch, median_duration
from rl.scoring.outcome import Duration
from rl.scoring.referee.reference import Reference

_MOST_CALLS, _FEWEST_CALLS = 63, 9
_SECONDS = 0.5


@dataclass(frozen=True)
class Baseline:
    eager: Duration
    compiled: Duration | None


def time_baseline(reference: Reference, stopwatch: Stopwatch, with_compiled: bool) -> Baseline:
    model, inputs = reference.build(0), reference.inputs(0)
    with reference.blamed():
        eager = _time(lambda: model(*inputs), stopwatch)
    if not with_compiled:
        return Baseline(eager, None)
    try:
        compiled = torch.compile(model, dynamic=False)
        return Baseline(eager, _time(lambda: compiled(*inputs), stopwatch))
    except torch.OutOfMemoryError:
        raise
    except Exception:
        # The verdict then has no figure for it, and says so where the reward depends on one.
        return Baseline(eager, None)
    finally:
        torch._dynamo.reset()


def time_fixed_work(stopwatch: Stopwatch) -> float:
    """Half of it depends on the cores' clock and half on the memory's, about 25 µs each."""
    values = torch.empty(1 << 23, device="cuda")

    def work() -> None:
        torch.cuda._sleep(50_000)
        values.neg_()

    return _time(work, stopwatch, most_calls=_FEWEST_CALLS).seconds


def _time(call: Callable[[], Any], stopwatch: Stopwatch, most_calls: int = _MOST_CALLS) -> Duration:
    call()
    torch.cuda.synchronize()
    started = time.perf_counter()
    call()
    queued = time.perf_counter()
    torch.cuda.synchronize()
    calls = max(_FEWEST_CALLS, min(most_calls, int(_SECONDS / (time.perf_counter() - started))))
    stopwatch.trace.start()
    try:
        for _ in range(calls):
            stopwatch.begin_lap(head_start=min(3 * (queued - started) + 3e-4, 0.05))
            call()
            torch.cuda.synchronize()
        laps = stopwatch.laps()
    finally:
        stopwatch.trace.stop()
    return median_duration([lap.seconds for lap in laps[-calls:]])
