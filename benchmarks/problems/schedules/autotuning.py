"""Times `torch.compile` and its max-autotune on many problems at once, one to a core.

They compile side by side, and take turns for all that runs on the GPU. Inductor times its choices
by the Scorer's clock here. Its own counts a short choice's Python, and so often prefers a slower
kernel to cuBLAS.
"""

import contextlib
import functools
import multiprocessing
import os
import pkgutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import torch

from benchmarks.problems.schedules.timing import on_gpu, stopwatch, time_briefly
from rl.config.scoring import COMPILE_MODES
from rl.problem import Problem
from rl.scoring.gpu.turns import holding_gpu, in_turns
from rl.scoring.verifier.baseline import time_on_gpu

# Whether each needs the GPU. Inductor compiles a split sum in the midst of its timings.
_STEPS = {
    "torch._inductor.codegen.triton.TritonScheduling.benchmark_codegened_module": True,
    "torch._inductor.codegen.subgraph.SubgraphChoiceCaller._compile_for_benchmarking": False,
}
_CLOCK = "torch._inductor.runtime.benchmarking.benchmarker.benchmark_gpu"


def tuners(caches: str, count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _settle, (caches,))


def time_compiled(
    lock: Path, kernels: Path, problem: Problem, baselines: Sequence[str]
) -> dict[str, float]:
    """In one of the `tuners`. Gives each baseline's time, and as `tuning` the processor's seconds
    that max-autotune took. Triton's cache is `kernels`."""
    with contextlib.ExitStack() as patched:
        patched.enter_context(mock.patch.dict(os.environ, TRITON_CACHE_DIR=str(kernels)))
        patched.enter_context(mock.patch(_CLOCK, lambda call, **_: 1e3 * time_briefly(call)))
        for name, wanted in _STEPS.items():
            patched.enter_context(mock.patch(name, holding_gpu(wanted)(pkgutil.resolve_name(name))))
        return in_turns(lock, 1, _time_each, problem, baselines)


@holding_gpu()
def _time_each(problem: Problem, baselines: Sequence[str]) -> dict[str, float]:
    watch, (model, inputs), found = stopwatch(), on_gpu(problem.source), {}
    for name in baselines:
        with holding_gpu(False):
            torch._dynamo.reset()
            before = _processor_seconds()
            compiled = torch.compile(model, dynamic=False, mode=COMPILE_MODES[name])
        compiled(*inputs)
        if name == "max_autotune":
            found["tuning"] = _processor_seconds() - before
        found[name] = time_on_gpu(functools.partial(compiled, *inputs), watch).seconds
    return found


def _processor_seconds() -> float:
    """With the assembler's and the C compiler's, and without the waits for a turn."""
    return sum(os.times()[:4])


def _settle(caches: str) -> None:
    os.nice(10)
    # With its earlier results at hand, it would seem to take no time.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=caches)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
