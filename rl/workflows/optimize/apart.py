"""Runs the user's model in a process of its own.

So the caller's model and random numbers stay as they are, a crash is a message, and the GPU is free
again for the search. Triton's interpreter, too, can only be chosen before Triton is imported.
"""

import contextlib
import importlib
import itertools
import json
import math
import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar
from unittest import mock

from rl.errors import KernelsmithError, RunError
from rl.sandbox.channel import Channel
from rl.sandbox.children import Fault, ForkServer
from rl.sandbox.confine import confine
from rl.sandbox.linux import die_with_parent
from rl.sandbox.server import ForkLoop

Result = TypeVar("Result")
_TICK, _CONFINED, _NVIDIA = 0.05, "confined", "/dev/nvidiactl"
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "CC", "CXX", "CUDA_HOME", "CUDA_PATH")
_OF_GPUS = ("CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES")
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS")


@dataclass
class _Process:
    ended: Callable[[], Any]
    status: int | None = None


def fork_server(interpret: bool = False) -> ForkServer:
    """Imports PyTorch and its compiler once for all the processes of `apart`. Close it."""
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    # The server's own would lose the caches, as it removes its folder.
    homes = {"HOME": str(Path.home()), "TMPDIR": tempfile.gettempdir()}
    variables = os.environ | homes | {"PYTHONPATH": paths, "TRITON_INTERPRET": str(int(interpret))}
    return ForkServer(__name__, **variables)


def apart(
    function: Callable[..., Result],
    *arguments: Any,
    server: ForkServer | None,
    interpret: bool = False,
    seconds: float = math.inf,
    stop: threading.Event | None = None,
) -> Result:
    """Without a `server` it is confined, for a language model's code. It is shut in as a
    submission is, and answers in JSON, as a pickle of its making could do anything here.

    `stop` is Ctrl-C for a thread that hears no signal. A `server` has its own `interpret`.
    """
    with contextlib.ExitStack() as stack:
        call, answer, errors = files = [
            stack.enter_context(tempfile.TemporaryFile()) for _ in "012"
        ]
        pickle.dump((function, arguments), call)
        call.seek(0)
        started = _forked(server, files) if server else _confined(files, interpret)
        try:
            with started as process:
                # Counted in sleeps, so that Ctrl-Z costs it nothing.
                for tick in itertools.count():
                    if process.ended():
                        break
                    if stop and stop.is_set():
                        raise KeyboardInterrupt
                    if tick * _TICK > seconds:
                        raise RunError(f"the model's process had not ended after {seconds:g} s.")
                    time.sleep(_TICK)
        except (Fault, EOFError) as fault:
            if stop and stop.is_set():
                raise KeyboardInterrupt from None
            raise RunError(f"the model's process was lost: {fault}") from None
        answer.seek(0)
        errors.seek(0)
        try:
            result, error = pickle.load(answer) if server else json.load(answer)
        except (EOFError, ValueError, TypeError):
            last = "\n".join(errors.read().decode(errors="replace").splitlines()[-12:])
            status = process.status
            raise RunError(f"the model's process ended with status {status}:\n{last}") from None
    if error:
        raise error if server else RunError(str(error))
    return result


@contextlib.contextmanager
def _forked(server: ForkServer, files: Sequence[IO[bytes]]) -> Iterator[_Process]:
    child = server.start("call", watched=False)
    watch = select.poll()
    watch.register(child.channel, select.POLLIN)
    try:
        child.channel.send(Path.cwd(), [each.fileno() for each in files])
        yield (process := _Process(lambda: watch.poll(0)))
    finally:
        child.discard()
    process.status = child.exit_code


@contextlib.contextmanager
def _confined(files: Sequence[IO[bytes]], interpret: bool) -> Iterator[_Process]:
    with tempfile.TemporaryDirectory(prefix="kernelsmith-", ignore_cleanup_errors=True) as scratch:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, _CONFINED, str(os.getpid())],
            cwd=scratch,
            env=_shut_in(scratch) | {"TRITON_INTERPRET": str(int(interpret))},
            stdin=files[0],
            stdout=files[1],
            stderr=files[2],
            start_new_session=True,
        )
        flags = os.WEXITED | os.WNOWAIT | os.WNOHANG
        try:
            yield (process := _Process(lambda: os.waitid(os.P_PID, child.pid, flags)))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        process.status = child.returncode


def _shut_in(scratch: str) -> dict[str, str]:
    # The sandbox reads no checkout, which may hold the user's own files.
    shutil.copytree(Path(__file__).parents[2], Path(scratch, "rl"))
    libraries = [each for each in sys.path if any(Path(each).glob("*.*-info"))]
    return (
        {name: os.environ[name] for name in (*_PASSED_ON, *_OF_GPUS) if name in os.environ}
        | dict.fromkeys(_ONE_THREAD, "1")
        | dict.fromkeys(("HOME", "TMPDIR"), scratch)
        | {"PYTHONPATH": os.pathsep.join([scratch, *libraries]), "USER": "kernelsmith"}
    )


def _fork_on_request(channel: Channel) -> None:
    variables = dict(os.environ)
    importlib.import_module("torch.export._trace")
    if Path(_NVIDIA).exists():
        importlib.import_module(f"{__package__}.proof")
        # It asks as it is imported, and a real answer would start CUDA, which no fork can use.
        with mock.patch("torch.cuda.is_available", lambda: True):
            importlib.import_module("torch._inductor.runtime.benchmarking")
        importlib.import_module("torch._inductor.compile_fx")

    def serve(caller: Channel) -> None:
        os.chdir(caller.receive())
        for number, descriptor in enumerate(caller.descriptors):
            os.dup2(descriptor, number)
        # Its end is seen by the channel's, which the model's own children must not keep open.
        os.register_at_fork(after_in_child=caller.close)
        os.environ.update(variables)
        _serve(confined=False)

    ForkLoop(channel, {"call": serve}, 0).serve()


def _serve(confined: bool) -> None:
    warnings.simplefilter("ignore")
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # The user's model may print.
    if confined:
        # The sandbox looks for the first three, and may not read all that the last one needs.
        for library in ("torch", "triton", "cuda.bindings", f"{__package__}.proof"):
            importlib.import_module(library)
        # The compiler would read the user's files for a digest, and fail as a baseline.
        vars(importlib.import_module("torch._dynamo.pgo"))["_hash_containing_file"] = str
        if len(list(Path("/proc/self/task").iterdir())) > 1:
            sys.exit("a library has started a thread, which the sandbox would not hold.")
        confine(Path.cwd(), with_gpu=os.environ["TRITON_INTERPRET"] == "0")
    function, arguments = pickle.load(sys.stdin.buffer)
    result: tuple[Any, KernelsmithError | None]
    try:
        result = function(*arguments), None
    except KernelsmithError as error:
        result = None, error
    answer.write(json.dumps(result, default=str).encode() if confined else pickle.dumps(result))
    answer.close()


if __name__ == "__main__":
    if sys.argv[1] == _CONFINED:
        die_with_parent(int(sys.argv[2]))
        _serve(confined=True)
    else:
        _fork_on_request(Channel(int(sys.argv[1])))
