"""Runs the user's model in a process of its own.

So the caller's model and random numbers stay as they are, a crash is a message, and the GPU is free
again for the search. Triton's interpreter, too, can only be chosen before Triton is imported.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from rl.errors import KernelsmithError, RunError
from rl.scoring.sandbox.linux import die_with_parent

Result = TypeVar("Result")


def apart(function: Callable[..., Result], *arguments: Any, interpret: bool = False) -> Result:
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), "TRITON_INTERPRET": str(int(interpret))}
    with tempfile.TemporaryDirectory(prefix="kernelsmith-") as folder:
        call, answer = Path(folder, "call"), Path(folder, "answer")
        call.write_bytes(pickle.dumps((function, arguments)))
        ended = subprocess.run(
            [sys.executable, "-P", "-m", __name__, call, answer, str(os.getpid())],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
            check=False,
        )
        if not answer.exists():
            last = "\n".join(ended.stderr.decode(errors="replace").splitlines()[-12:])
            raise RunError(f"the model's process ended with status {ended.returncode}:\n{last}")
        result = pickle.loads(answer.read_bytes())
    if isinstance(result, KernelsmithError):
        raise result
    return result


def _serve(call: str, answer: str, parent: str) -> None:
    die_with_parent(int(parent))
    warnings.simplefilter("ignore")
    function, arguments = pickle.loads(Path(call).read_bytes())
    try:
        result = function(*arguments)
    except KernelsmithError as error:
        result = error
    Path(answer).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
