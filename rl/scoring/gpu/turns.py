"""Lets trusted processes share a GPU. Each has it alone, but not to compile."""

import contextlib
import fcntl
import functools
import pkgutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar
from unittest import mock

import torch
import torch._inductor.config

from rl.errors import RunError

Result = TypeVar("Result")
# The compiler's own timings decide what it makes, so they need the GPU.
_TIMINGS = (
    "torch._inductor.runtime.benchmarking.benchmarker.benchmark_gpu",
    "torch._inductor.select_algorithm.AlgorithmSelectorCache.benchmark",
)
# These keep it until they miss their cache, as the wait for the next turn may take seconds.
_CACHED = ("triton.compile", "triton.runtime.jit.JITFunction._do_compile")
_MISS, _BUILD = "triton.compiler.compiler.ASTSource.make_ir", "triton.runtime.build._build"
_lock: IO[str] | None = None
_held = _begun = False
_POLL_SECONDS = 0.02


@contextlib.contextmanager
def holding_gpu(wanted: bool = True) -> Iterator[None]:
    """Takes it, or lets go of it for a while. It does nothing outside `in_turns`."""
    if _is_background():
        yield
        return
    before = _held
    _hold(wanted)
    try:
        yield
    finally:
        _hold(before)


@contextlib.contextmanager
def turn(lock: Path) -> Iterator[None]:
    """For a thread that has another process work on the GPU, such as the Scorer's."""
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def load_libraries(model: torch.nn.Module) -> None:
    """That takes seconds, and needs no turn."""
    if _lock and (weight := next(model.parameters(), None)) is not None and weight.is_cuda:
        x = weight.new_ones(8, 8, 8, 8, dtype=torch.float32)
        torch.conv2d(x, x).flatten(1).mm(x[0, 0]).sum().item()


def in_turns(lock: Path, cores: int, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call it in a process's main thread."""
    global _lock
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._inductor.config.patch(compile_threads=cores))
        _lock = stack.enter_context(lock.open())
        stack.callback(globals().update, _lock=None, _begun=False)
        steps = dict.fromkeys(_TIMINGS, holding_gpu) | dict.fromkeys(_CACHED, _as_it_is)
        steps |= {_BUILD: functools.partial(holding_gpu, False), _MISS: _letting_go}
        for name, around in steps.items():
            stack.enter_context(mock.patch(name, around()(pkgutil.resolve_name(name))))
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


@contextlib.contextmanager
def _as_it_is() -> Iterator[None]:
    with holding_gpu(_held):
        yield


@contextlib.contextmanager
def _letting_go() -> Iterator[None]:
    if not _is_background():
        _hold(False)
    yield


def _is_background() -> bool:
    """The compiler's pools work on while the caller's thread, or autograd's, has its turn."""
    return threading.current_thread().name.startswith("ThreadPoolExecutor")


def _is_free(lock: IO[str]) -> bool:
    """If so, it is taken."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _hold(wanted: bool) -> None:
    global _held, _begun
    if _lock and wanted != _held:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        # A process that has begun goes first. It holds memory, and may need a hundred short turns.
        while wanted and not _begun and not _is_free(_lock):
            time.sleep(_POLL_SECONDS)
        fcntl.flock(_lock, fcntl.LOCK_EX if wanted else fcntl.LOCK_UN)
        _held, _begun = wanted, True
