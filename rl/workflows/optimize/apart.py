"""Runs the user's model in a process of its own.

So the caller's model and random numbers stay as they are, a crash is a message, and the GPU is free
again for the search. Triton's interpreter, too, can only be chosen before Triton is imported.
"""

import contextlib
import importlib
import itertools
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from rl.errors import KernelsmithError, RunError
from rl.scoring.sandbox.confine import confine
from rl.scoring.sandbox.linux import die_with_parent

Result = TypeVar("Result")
_TICK = 0.05
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "CC", "CXX", "CUDA_HOME", "CUDA_PATH")
_OF_GPUS = ("CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES")
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS")


def apart(
    function: Callable[..., Result],
    *arguments: Any,
    interpret: bool = False,
    confined: float | None = None,
    stop: threading.Event | None = None,
) -> Result:
    """`confined` is for a language model's code: the seconds that it gets. It is shut in as a
    submission is, and answers in JSON, as a pickle of its making could do anything here.

    `stop` is Ctrl-C for a thread that hears no signal.
    """
    with (
        tempfile.TemporaryDirectory(prefix="kernelsmith-", ignore_cleanup_errors=True) as scratch,
        tempfile.TemporaryFile() as call,
        tempfile.TemporaryFile() as answer,
        tempfile.TemporaryFile() as errors,
    ):
        pickle.dump((function, arguments), call)
        call.seek(0)
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(os.getpid()), str(int(bool(confined)))],
            cwd=scratch if confined else None,
            env=(_shut_in(scratch) if confined else variables)
            | {"TRITON_INTERPRET": str(int(interpret))},
            stdin=call,
            stdout=answer,
            stderr=errors,
            start_new_session=True,
        )
        try:
            # Counted in sleeps, so that Ctrl-Z costs it nothing.
            for tick in itertools.count():
                if os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
                    break
                if stop and stop.is_set():
                    raise KeyboardInterrupt
                if confined and tick * _TICK > confined:
                    raise RunError(f"the model's process had not ended after {confined:g} s.")
                time.sleep(_TICK)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        answer.seek(0)
        errors.seek(0)
        try:
            result, error = json.load(answer) if confined else pickle.load(answer)
        except (EOFError, ValueError, TypeError):
            last = "\n".join(errors.read().decode(errors="replace").splitlines()[-12:])
            status = child.returncode
            raise RunError(f"the model's process ended with status {status}:\n{last}") from None
    if error:
        raise RunError(str(error)) if confined else error
    return result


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


def _serve(parent: int, confined: int) -> None:
    die_with_parent(parent)
    warnings.simplefilter("ignore")
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # The user's model may print.
    if confined:
        # The sandbox looks for the first three, and may not read all that the last one needs.
        for library in ("torch", "triton", "cuda.bindings", f"{__package__}.proof"):
            importlib.import_module(library)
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
    _serve(*map(int, sys.argv[1:]))
