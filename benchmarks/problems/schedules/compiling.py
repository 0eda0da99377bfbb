"""Compiles schedules into Triton's cache, in processes that hold no GPU."""

import functools
import importlib.util
import multiprocessing
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import triton
from triton.backends.nvidia.driver import CudaLauncher

from rl.digests import text_digest
from rl.forms.schedule import Schedule
from rl.problem import Problem
from rl.scoring.candidate.triton_driver import AbsentGpu
from rl.scoring.protocol import Device
from rl.tasks.suites.scheduled import solution


class Resources(NamedTuple):
    """Of a solution's kernel `product`."""

    shared_bytes: int
    registers: int
    spilled_bytes: int
    wgmma: bool
    tma: bool


def compilers(device: Device, cores: int, launchers: bool = False) -> ProcessPoolExecutor:
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(cores, spawn, _do_without, (device, launchers))


def model_of(folder: Path, problem: Problem, schedule: Schedule) -> Callable[..., Any]:
    """Runs the solution's very text. Solutions that differ only in the choices above their imports
    share a module, as reading one takes Triton longer than a hundred calls."""
    choices, body = _parts(problem, schedule)
    own: dict[str, Any] = {"kept": {}}
    exec(choices, {}, own)
    module = _module(folder, body)
    model = module.ModelNew()

    def call(*inputs: torch.Tensor) -> Any:
        vars(module).update(own)
        return model(*inputs)

    return call


def model_as_written(folder: Path, problem: Problem, schedule: Schedule) -> Callable[..., Any]:
    """With no Python of ours around it."""
    return _module(folder, solution(problem, schedule)).ModelNew()


def model_and_inputs(source: str, device: str) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    names: dict[str, Any] = {}
    exec(source, names)
    with torch.device(device):
        return names["Model"](), names["get_inputs"]()


def compile_solutions(folder: Path, problem: Problem, alike: Sequence[Schedule]) -> Resources:
    """In one of the `compilers`. These schedules differ in their split alone."""
    _module.cache_clear()
    inputs = model_and_inputs(problem.source, "meta")[1]
    for schedule in alike:
        model_of(folder, problem, schedule)(*inputs)
    module = _module(folder, _parts(problem, alike[0])[1])
    kernel = next(iter(module.product.device_caches[0][0].values()))
    with tempfile.NamedTemporaryFile(suffix=".cubin") as binary:
        Path(binary.name).write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    [(registers, stack)] = re.findall(r"REG:(\d+) STACK:(\d+)", usage)
    uses = (word in kernel.asm["ptx"] for word in ("wgmma.mma_async", "cp.async.bulk.tensor"))
    return Resources(kernel.metadata.shared, int(registers), int(stack), *uses)


def _parts(problem: Problem, schedule: Schedule) -> tuple[str, str]:
    """The second keeps its line numbers, which are in the key of Triton's cache."""
    choices, word, rest = solution(problem, schedule).partition("\nimport ")
    return choices, "\n" * choices.count("\n") + word + rest


@functools.cache
def _module(folder: Path, source: str) -> Any:
    """Triton reads a kernel from its file."""
    (file := folder / f"kernel_{text_digest(source)}_{os.getpid()}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def _do_without(device: Device, launchers: bool) -> None:
    def launcher(source: Any, metadata: Any) -> Callable[..., None]:
        if launchers:  # They are C, and need the driver's library.
            CudaLauncher(source, metadata)
        return lambda *arguments: None

    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    driver: Any = AbsentGpu(device)
    driver.launcher_cls = launcher
    triton.runtime.driver.set_active(driver)
    properties = SimpleNamespace(multi_processor_count=device.multiprocessors)
    torch.cuda.get_device_properties = lambda _: properties
