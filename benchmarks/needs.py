"""What a benchmark needs of the machine, refused in one line before any work begins."""

import importlib.util
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from rl.errors import UsageError
from rl.scoring.devices import gpus_for


def refuse(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(UsageError.exit_status)


def require_gpu(otherwise: str = "") -> None:
    if not gpus_for(None):
        refuse(f"this benchmark needs a CUDA GPU, and none is visible. {otherwise}".rstrip())


def require_programs(*names: str) -> None:
    if missing := [name for name in names if not shutil.which(name)]:
        refuse(f"this benchmark needs {', '.join(missing)} on the PATH.")


def kernelbench_checkout(given: str) -> Path:
    if not Path(given, "src/kernelbench/eval.py").is_file():
        refuse(f"this benchmark needs a checkout of KernelBench, and {given} is none.")
    return Path(given)


def require_package(name: str, command: str) -> None:
    if not importlib.util.find_spec(name):
        refuse(f"this benchmark needs {name}. Install it with `{command}`.")
