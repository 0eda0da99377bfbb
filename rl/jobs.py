"""The jobs that take a config, as Python functions. The commands of the same names call them."""

import asyncio
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from rl.config.files import ConfigLike, load_config
from rl.config.root import Config
from rl.controller.intake import Maker
from rl.errors import UsageError
from rl.graphs.flatten import Inputs
from rl.graphs.package.writing import import_package
from rl.interrupts import run_interruptibly
from rl.run_folder.folder import RunFolder
from rl.run_folder.progress import Progress
from rl.scoring.devices import default_gpus
from rl.tasks.catalog import ProblemLike
from rl.workflows.evaluate import evaluate as measure
from rl.workflows.optimize.job import optimize as make_faster
from rl.workflows.optimize.job import output_folder
from rl.workflows.optimize.subjects import subjects_of
from rl.workflows.passing_logs import passing_logs
from rl.workflows.sft.job import warm_start
from rl.workflows.train import run_job


def train(config: ConfigLike = None, *, new_problems: Maker | None = None, **sections: Any) -> Path:
    """Train a model by RL, or resume its run, and return the folder of the trained model.

    The arguments are those of `load_config`: `train("quickstart", run={"steps": 24})`.
    `new_problems(step, groups)` is called at each step, and returns `Problem`s to train on as well.
    """
    settings = _named(config, sections)
    with _as_a_guest():
        run_job(settings, maker=new_problems)
    return RunFolder(settings).model


def sft(config: ConfigLike = None, **sections: Any) -> Path:
    """Warm-start a model on supervised data, and return its folder, for `train(model=...)`.

    The arguments are those of `load_config`.
    """
    settings, progress = _named(config, sections), Progress()
    with _as_a_guest(), progress.live():
        return run_interruptibly(warm_start(settings, progress))


def evaluate(config: ConfigLike = None, **sections: Any) -> dict[str, Any]:
    """Measure pass@k and fast_p, and return what `kernelsmith eval --json` prints.

    The arguments are those of `load_config`: `evaluate(model="runs/a/model", tasks="core")`, or
    for ready kernels `evaluate(tasks="core", eval={"kernels": "my_kernels/"})`.
    """
    settings, progress = load_config(config, **sections), Progress(stderr=True)
    with _as_a_guest(), passing_logs(settings) as logs, progress.live():
        progress.doing("starting the actors")
        return run_interruptibly(measure(settings, logs, progress))


def optimize(
    subject: nn.Module | ProblemLike,
    example_inputs: Inputs | None = None,
    config: ConfigLike = None,
    *,
    output: str | os.PathLike[str] | None = None,
    **sections: Any,
) -> Any:
    """Put the fastest verified kernels into a module, and return it. `output` gets their package.

    `example_inputs` are the arguments of one call: a tensor, a tuple or a dictionary. `subject` may
    also be a problem, a folder of them or "file.py:function". Then the package's folder is
    returned, or None if no kernel was correct. The other arguments are those of `load_config`, and
    a language model is asked only where they name one: `optimize(block, x, model="runs/a/model")`.
    """
    if example_inputs is not None and not isinstance(subject, nn.Module):
        raise UsageError("only a module takes example inputs. Give a config as `config=`.")
    settings, progress = load_config(config, **sections), Progress()
    chosen = {} if output is None else {"output": output}
    model = sections.get("model") or {}
    named = not isinstance(model, Mapping) or "name" in model or settings.optimize.server
    if config is None and not named:
        chosen |= {"samples": sections.get("optimize", {}).get("samples", 0)}
    settings = load_config(settings, optimize=chosen)
    gpus = () if settings.run.device == "cpu" else default_gpus(settings.scorer)
    subjects = subjects_of(subject, example_inputs, gpus[0] if gpus else None)
    name = subjects[0].name if len(subjects) == 1 else "problems"
    folder = output_folder(settings.optimize.output, name)
    with _as_a_guest(), passing_logs(settings) as logs, progress.live():
        found = make_faster(subjects, settings, folder, logs, progress)
    if isinstance(subject, nn.Module):
        return import_package(folder).apply(subject)
    return folder if found else None


def _named(config: ConfigLike, sections: dict[str, Any]) -> Config:
    if config is None and not sections:
        raise UsageError('a training job needs a config, such as "quickstart".')
    return load_config(config, **sections)


@contextmanager
def _as_a_guest() -> Iterator[None]:
    """A job brings its own event loop and signal handlers. The caller, such as a notebook, has
    its own back afterwards."""
    if threading.current_thread() is not threading.main_thread():
        raise UsageError("a job must be able to hear Ctrl-C. Start it from the main thread.")
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    handlers = {number: signal.getsignal(number) for number in numbers}
    loop, wake_up = asyncio._get_running_loop(), signal.set_wakeup_fd(-1)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        signal.set_wakeup_fd(wake_up)
        for number, handler in handlers.items():
            if handler is not None:  # None: it was not set from Python.
                signal.signal(number, handler)
