"""Times `torch.compile` and its max-autotune on many problems at once, one to a core.

They compile side by side, and take turns for all that runs on the GPU.
"""

import contextlib
import fcntl
import functools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from benchmarks.problems.schedules.compiling import model_and_inputs
from benchmarks.problems.schedules.timing import on_gpu, stopwatch
from rl.config.scoring import COMPILE_MODES
from rl.problem import Problem
from rl.scoring.conditions import set_matmul_precision
from rl.scoring.protocol import Rules
from rl.scoring.verifier.baseline import time_on_gpu


class _Refused(BaseException):
    """Not an `Exception`, which Inductor would take for one choice's failure."""


class Turn:
    """The right to use the GPU, among the processes that name one file."""

    def __init__(self, file: Path, finish: Callable[[], None] = lambda: None) -> None:
        self._file, self._finish = file.open("a"), finish
        self._held, self.refused, self.waited = False, False, 0.0

    def hold(self, held: bool) -> None:
        if held and not self._held:
            if self.refused:
                raise _Refused
            asked = time.perf_counter()
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self.waited += time.perf_counter() - asked
        elif self._held and not held:
            self._finish()
            fcntl.flock(self._file, fcntl.LOCK_UN)
        self._held = held

    def around(self, function: Callable[..., Any], held: bool) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            before = self._held
            self.hold(held)
            try:
                return function(*arguments, **options)
            finally:
                self.hold(before)

        return call

    def close(self) -> None:
        self._file.close()


def tuners(lock: Path, caches: str, count: int) -> ProcessPoolExecutor:
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(count, spawn, _settle, (lock, caches))


def precompile(lock: Path, kernels: Path, problem: Problem) -> dict[str, float]:
    """In one of the `tuners`. Leaves max-autotune's choices compiled in `kernels`, and stops it
    before it has timed any, so the GPU need not be quiet."""
    started, turn = time.perf_counter(), _turn(lock)
    model, blank = _begin(kernels, problem)
    turn.refused = True
    try:
        with contextlib.suppress(_Refused):
            torch.compile(model, dynamic=False, mode=COMPILE_MODES["max_autotune"])(*blank)
    finally:
        turn.refused = False
    return {"tuning": time.perf_counter() - started}


def time_compiled(
    lock: Path, kernels: Path, problem: Problem, baselines: Sequence[str]
) -> dict[str, float]:
    """In one of the `tuners`. Gives each baseline's time, and as `tuning` the seconds that
    max-autotune took on this core, without its waits for the GPU."""
    turn, found = _turn(lock), {}
    for name in baselines:
        model, blank = _begin(kernels, problem)
        started = time.perf_counter() - turn.waited
        compiled = torch.compile(model, dynamic=False, mode=COMPILE_MODES[name])
        try:
            compiled(*blank)
            torch.cuda.synchronize()
            if name == "max_autotune":
                found["tuning"] = time.perf_counter() - turn.waited - started
            call = functools.partial(compiled, *on_gpu(problem.source)[1])
            found[name] = time_on_gpu(call, stopwatch()).seconds
        finally:
            turn.hold(False)
    return found


def _begin(kernels: Path, problem: Problem) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    """Its inputs have no values, as drawing them would be work on the GPU."""
    os.environ["TRITON_CACHE_DIR"] = str(kernels)
    set_matmul_precision(Rules(allow_tf32=True))
    torch._dynamo.reset()
    model, sketches = model_and_inputs(problem.source, "meta")
    return model, [torch.empty_like(each, device="cuda") for each in sketches]


@functools.cache
def _turn(lock: Path) -> Turn:
    return Turn(lock, torch.cuda.synchronize)


def _settle(lock: Path, caches: str) -> None:
    os.nice(10)
    # With its earlier results at hand, it would seem to take no time.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=caches)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    from torch._inductor import compile_fx, config
    from torch._inductor.codegen.triton import TritonScheduling
    from torch._inductor.runtime.benchmarking import benchmarker
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner
    from torch._inductor.select_algorithm import AlgorithmSelectorCache

    config.compile_threads = 1
    turn, compile_graph = _turn(lock), compile_fx.compile_fx
    for owner, name, held in (
        (AlgorithmSelectorCache, "benchmark", True),
        (TritonScheduling, "benchmark_codegened_module", True),
        (benchmarker, "benchmark_gpu", True),
        (CachingAutotuner, "_precompile_config", False),
    ):
        setattr(owner, name, turn.around(getattr(owner, name), held))

    def compile_and_wait(*arguments: Any, **options: Any) -> Any:
        graph = compile_graph(*arguments, **options)
        turn.hold(True)  # Its first call follows.
        return graph

    compile_fx.compile_fx = compile_and_wait
