"""Compiles schedules into Triton's cache, in processes that hold no GPU."""

import importlib.util
import multiprocessing
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import triton

from rl.digests import text_digest
from rl.forms.schedule import Schedule
from rl.problem import Problem
from rl.run_folder.durable import write_whole
from rl.scoring.candidate.triton_driver import AbsentGpu
from rl.scoring.protocol import Device
from rl.tasks.suites.scheduled import sizeless_solution


class Resources(NamedTuple):
    """Of a solution's kernel `product`."""

    shared_bytes: int
    registers: int
    spilled_bytes: int
    wgmma: bool
    tma: bool


def compilers(device: Device, cores: int) -> ProcessPoolExecutor:
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(cores, spawn, _do_without, (device,))


def write_solution(folder: Path, problem: Problem, schedule: Schedule) -> Path:
    """Triton reads a kernel from its file. Problems of one kind share the files."""
    source = sizeless_solution(problem, schedule)
    if not (file := folder / f"kernel_{text_digest(source)}.py").exists():
        write_whole(file, source)
    return file


def load(file: Path) -> Any:
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def model_and_inputs(source: str, device: str) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    names: dict[str, Any] = {}
    exec(source, names)
    with torch.device(device):
        return names["Model"](), names["get_inputs"]()


def compile_solution(file: Path, problem: Problem) -> Resources:
    """In one of the `compilers`."""
    module = load(file)
    module.ModelNew()(*model_and_inputs(problem.source, "meta")[1])
    kernel = [*module.product.device_caches[0][0].values()][-1]
    with tempfile.NamedTemporaryFile(suffix=".cubin") as binary:
        Path(binary.name).write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    [(registers, stack)] = re.findall(r"REG:(\d+) STACK:(\d+)", usage)
    uses = (word in kernel.asm["ptx"] for word in ("wgmma.mma_async", "cp.async.bulk.tensor"))
    return Resources(kernel.metadata.shared, int(registers), int(stack), *uses)


def _do_without(device: Device) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    driver: Any = AbsentGpu(device)
    driver.launcher_cls = lambda source, metadata: lambda *arguments: None
    triton.runtime.driver.set_active(driver)
    properties = SimpleNamespace(multi_processor_count=device.multiprocessors)
    torch.cuda.get_device_properties = lambda _: properties
