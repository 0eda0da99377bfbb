"""Lets the processes of several subjects share a GPU. Each has it alone, but not to compile."""

import contextlib
import fcntl
import pkgutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar
from unittest import mock

import torch
import torch._inductor.config

from rl.errors import RunError

Result = TypeVar("Result")
# Whether each needs the GPU. The compiler's own timings decide what it makes.
_STEPS = {
    "torch._inductor.runtime.benchmarking.benchmarker.benchmark_gpu": True,
    "torch._inductor.select_algorithm.AlgorithmSelectorCache.benchmark": True,
    "triton.runtime.jit.JITFunction._do_compile": False,
    "triton.runtime.build._build": False,
}
_lock: IO[str] | None = None
_held = False


@contextlib.contextmanager
def holding_gpu(wanted: bool = True) -> Iterator[None]:
    """Takes it, or lets go of it for a while. It does nothing outside `in_turns`."""
    before = _held
    _hold(wanted)
    try:
        yield
    finally:
        _hold(before)


def in_turns(lock: Path, cores: int, function: Callable[..., Result], *arguments: Any) -> Result:
    global _lock
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._inductor.config.patch(compile_threads=cores))
        _lock = stack.enter_context(lock.open())
        stack.callback(globals().update, _lock=None)
        for name, wanted in _STEPS.items():
            step = holding_gpu(wanted)(pkgutil.resolve_name(name))
            stack.enter_context(mock.patch(name, step))
        # Its own callbacks would not outlast `torch._dynamo.reset`.
        handler = torch._dynamo.callback_handler
        stack.enter_context(
            mock.patch.object(handler, "install_callbacks", lambda *_: holding_gpu(False))
        )
        try:
            return function(*arguments)
        finally:
            # Much would carry on without it: cuDNN, for one, with a slower algorithm.
            if torch.cuda.is_initialized() and torch.cuda.memory_stats()["num_ooms"]:
                raise RunError("the GPU ran out of memory.")


def _hold(wanted: bool) -> None:
    global _held
    if _lock and wanted != _held:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        fcntl.flock(_lock, fcntl.LOCK_EX if wanted else fcntl.LOCK_UN)
        _held = wanted
