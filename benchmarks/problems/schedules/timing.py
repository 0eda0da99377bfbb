"""What the sweep measures on the GPU. Each function runs in a process apart from the Scorer."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from triton.testing import do_bench

from benchmarks.problems.schedules.compiling import load, model_and_inputs
from rl.problem import Problem
from rl.scoring.conditions import set_matmul_precision
from rl.scoring.gpu.stopwatch import Label, Stopwatch, median_duration
from rl.scoring.protocol import Rules
from rl.scoring.verifier.baseline import time_on_gpu

_HEAD_START = 6e-4
_LAPS_AT_ONCE, _CHECKED_VALUES, _LARGEST_ERROR = 64, 1 << 16, 5e-3
# After one call each: those within this factor of the fastest, how many at most, and their calls.
_ROUNDS = ((1.5, 200, 3), (1.1, 8, 18))

_stopwatch = functools.cache(Stopwatch)
_model = functools.cache(lambda file: load(file).ModelNew())
_launched: set[tuple[Path, object]] = set()


def time_schedules(problem: Problem, files: Mapping[str, Path], variant: object) -> dict[str, Any]:
    """By the Scorer's clock. A sample of each result is checked here; the Scorer checks the
    fastest in full. Problems of one `variant` share their compiled kernels."""
    reference, inputs = _on_gpu(problem.source)
    expected = reference(*inputs).flatten()
    places = torch.randint(len(expected), (_CHECKED_VALUES,), device="cuda")
    expected = expected[places].float()
    errors = {}

    def call(name: str) -> None:
        result = _model(files[name])(*inputs).flatten()
        with _stopwatch().trace.labelled(Label.JUDGE):
            errors[name] = (result[places].float() - expected).norm() / expected.norm()
            result.index_fill_(0, places, torch.nan)  # The next result may get this memory.

    for name, file in files.items():
        if (file, variant) not in _launched:
            _launched.add((file, variant))
            call(name)
    seconds = dict(zip(files, _laps(call, list(files)), strict=True))
    wrong = [name for name, error in errors.items() if not error < _LARGEST_ERROR]
    seconds = {name: each for name, each in seconds.items() if name not in wrong}
    for factor, most, calls in _ROUNDS if seconds else ():
        ranked = sorted(seconds, key=seconds.__getitem__)
        leaders = [name for name in ranked[:most] if seconds[name] <= factor * seconds[ranked[0]]]
        laps = _laps(call, leaders * calls)
        for place, name in enumerate(leaders):
            own = laps[place :: len(leaders)]
            seconds[name] = median_duration(own).seconds if calls > 3 else min(own)
    eager, given = _on_gpu(problem.baseline or problem.source)
    baseline = time_on_gpu(lambda: eager(*given), _stopwatch()).seconds
    return {"eager": baseline, "seconds": seconds, "wrong": wrong}


def time_max_autotune(problem: Problem) -> dict[str, Any]:
    model, inputs = _on_gpu(problem.source)
    torch._dynamo.reset()
    started = time.perf_counter()
    compiled = torch.compile(model, dynamic=False, mode="max-autotune-no-cudagraphs")
    compiled(*inputs)
    torch.cuda.synchronize()
    tuning = time.perf_counter() - started
    return {
        "tuning": tuning,
        "seconds": time_on_gpu(lambda: compiled(*inputs), _stopwatch()).seconds,
    }


def time_by_do_bench(problem: Problem, file: Path) -> dict[str, Any]:
    def seconds(model: Callable[..., Any], inputs: list[torch.Tensor]) -> float:
        return do_bench(lambda: model(*inputs), return_mode="median") / 1e3

    return {
        "seconds": seconds(_model(file), _on_gpu(problem.source)[1]),
        "eager": seconds(*_on_gpu(problem.baseline or problem.source)),
    }


def _on_gpu(source: str) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    set_matmul_precision(Rules(allow_tf32=True))
    return model_and_inputs(source, "cuda")


def _laps(call: Callable[[str], None], names: Sequence[str]) -> list[float]:
    stopwatch, found = _stopwatch(), []
    stopwatch.trace.start()
    try:
        for first in range(0, len(names), _LAPS_AT_ONCE):
            for name in (some := names[first : first + _LAPS_AT_ONCE]):
                stopwatch.begin_lap(_HEAD_START)
                call(name)
            found += [lap.seconds for lap in stopwatch.laps()[-len(some) :]]
    finally:
        stopwatch.trace.stop()
    return found
