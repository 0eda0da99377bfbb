"""Stands between Triton and the device, so that every compilation and launch is seen.

The same compiler runs in all three settings. Only what a launch does differs: nothing in a
precompile pass, the interpreter on the CPU, the real thing on a GPU.
"""

import functools
import operator
import re
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
import triton
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher
from triton.compiler import CompiledKernel
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from rl.scoring.candidate.conduct import Conduct
from rl.scoring.candidate.interpreter import Interpreter
from rl.scoring.candidate.library_work import NARROW_PRODUCT
from rl.scoring.candidate.machine_code import spare_machine_code
from rl.scoring.candidate.observer import Observer
from rl.scoring.gpu.stopwatch import Stopwatch
from rl.scoring.protocol import CANDIDATE_FILE, Device
from rl.scoring.tensors import leaves

# A launcher is given the grid, six handles and hooks, and then the kernel's own arguments.
_GRID, _FIRST_ARGUMENT = slice(0, 3), 9
_MAX_GRID = (2**31 - 1, 65_535, 65_535)
_TUNING_SAMPLES = 7
# One sample tells enough of a configuration that takes this long.
_SLOW_MILLISECONDS = 20
_NARROW_DOT = re.compile(r"tt\.dot_scaled |tt\.dot .*: tensor<[\dx]+(?:f16|bf16|f8)")


class AbsentGpu:
    """The part of a Triton driver that compiling needs."""

    def __init__(self, device: Device) -> None:
        self._target = GPUTarget("cuda", device.capability[0] * 10 + device.capability[1], 32)
        properties = {
            "max_shared_mem": device.shared_memory,
            "max_num_regs": 65_536,
            "multiprocessor_count": device.multiprocessors,
            "warpSize": 32,
        }
        self.utils = SimpleNamespace(
            get_device_properties=lambda index: properties,
            # A module, a function, registers, spills, and the most threads of a block.
            load_binary=lambda *_: (object(), object(), 32, 0, 1024),
        )

    def get_current_target(self) -> GPUTarget:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)


class TritonWatch:
    def __init__(self, conduct: Conduct, observer: Observer) -> None:
        self._conduct = conduct
        self._observer = observer

    def precompile(self, device: Device, build_launchers: bool) -> None:
        def prepare(source: Any, metadata: Any) -> Callable[..., None]:
            # Its launcher is C, and is built here so that the GPU need not wait for that.
            if build_launchers:
                CudaLauncher(source, metadata)
            return lambda *arguments: None

        # A launcher only passes its arguments on, and optimising that is a third of its build.
        build = functools.partial(nvidia.compile_module_from_src, ccflags=["-O0"])
        nvidia.compile_module_from_src = build
        self._install(AbsentGpu(device), prepare, _try_config)

    def interpret(self, interpreter: Interpreter) -> None:
        def prepare(source: Any, metadata: Any) -> Callable[..., None]:
            def launch(*arguments: Any) -> None:
                grid, given = arguments[_GRID], arguments[_FIRST_ARGUMENT:]
                interpreter.launch(source.fn, grid, given, _tensors(given), self._conduct)

            return launch

        self._install(AbsentGpu(Device()), prepare, _try_config)
        _take_configs_in_turn()
        spare_machine_code(lambda: bool(interpreter.real_size))

    def run(self, driver: CudaDriver, stopwatch: Stopwatch) -> None:
        def milliseconds(launch: Callable[[], None], count: int) -> list[float]:
            events = []
            for _ in range(count):
                events.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
                with torch._C._DisableTorchDispatch():
                    for _ in range(4):
                        stopwatch.empty_l2()
                events[-1][0].record()
                launch()
                events[-1][1].record()
            torch.cuda.synchronize()
            self._conduct.tell(event="prepared")
            return [start.elapsed_time(end) for start, end in events]

        def time_config(launch: Callable[[], None], quantiles: Any) -> list[float]:
            milliseconds(launch, 1)
            samples = milliseconds(launch, 1)
            if samples[0] < _SLOW_MILLISECONDS:
                samples += milliseconds(launch, _TUNING_SAMPLES - 1)
            return [statistics.median(samples)] * 3

        spilled_bytes = _note_spills()

        def prepare(source: Any, metadata: Any) -> Callable[..., None]:
            launcher = CudaLauncher(source, metadata)
            self._conduct.tell(event="prepared")

            def launch(*arguments: Any) -> None:
                # Autotuned configurations share a name, and the chosen one is launched last.
                stopwatch.spilled_bytes[metadata.name] = spilled_bytes[metadata.hash]
                launcher(*arguments)

            return launch

        self._install(driver, prepare, time_config)

    def _install(
        self, driver: Any, prepare: Callable[[Any, Any], Callable[..., None]], bench: Any
    ) -> None:
        def launcher(source: Any, metadata: Any) -> Callable[..., None]:
            function = getattr(source, "fn", None)
            if function is None or function.fn.__code__.co_filename != CANDIDATE_FILE:
                self._conduct.reject(f"The kernel `{metadata.name}` is not written in your file.")
            self._conduct.kernel_names.add(metadata.name)
            launch = prepare(source, metadata)

            def observed(*arguments: Any) -> None:
                if metadata.narrow_products and not self._observer.rules.narrow_products:
                    self._conduct.reject(NARROW_PRODUCT)
                if _count_programs(arguments[_GRID]):
                    with self._observer.launch(_tensors(arguments[_FIRST_ARGUMENT:])):
                        launch(*arguments)

            return observed

        compile_kernel = JITFunction._do_compile

        def compile_and_note(*arguments: Any) -> Any:
            with self._noting_errors():
                return compile_kernel(*arguments)

        triton.knobs.runtime.add_stages_inspection_hook = _note_narrow_products
        driver.launcher_cls = launcher
        triton.runtime.driver.set_active(driver)
        JITFunction._do_compile = compile_and_note
        Autotuner.do_bench = staticmethod(bench)

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._conduct.compile_errors.append(error)
            raise


def _try_config(launch: Callable[[], None], quantiles: Any) -> list[float]:
    """Without a clock, every configuration that compiles and fits is as good as the next."""
    launch()
    return [0.0] * 3


def _take_configs_in_turn() -> None:
    """A GPU may pick any of them, so each launch uses another."""
    run = Autotuner.run

    def run_and_move_on(tuner: Any, *arguments: Any, **options: Any) -> Any:
        result = run(tuner, *arguments, **options)
        tried = getattr(tuner, "configs_timings", {})
        fitting = [config for config, times in tried.items() if not times[0]]
        following = dict(zip(fitting, fitting[1:] + fitting[:1], strict=True))
        tuner.cache = {key: following.get(config, config) for key, config in tuner.cache.items()}
        return result

    Autotuner.run = run_and_move_on


def _note_spills() -> dict[str, int]:
    """From now on, the bytes of each compiled kernel by its hash. Only loading it tells them."""
    spilled_bytes: dict[str, int] = {}
    load = CompiledKernel._init_handles

    def load_and_note(kernel: Any) -> None:
        load(kernel)
        spilled_bytes[kernel.metadata.hash] = 4 * kernel.n_spills

    CompiledKernel._init_handles = load_and_note
    return spilled_bytes


def _note_narrow_products(_backend: Any, stages: dict[str, Any], *_: Any) -> None:
    """In the kernel's metadata, which is cached with it."""
    first = next(iter(stages))
    make_ir = stages[first]

    def make_and_note(source: Any, metadata: dict[str, Any]) -> Any:
        module = make_ir(source, metadata)
        metadata["narrow_products"] = bool(_NARROW_DOT.search(str(module)))
        return module

    stages[first] = make_and_note


def _count_programs(grid: tuple[Any, ...]) -> int:
    x, y, z = sizes = [operator.index(size) for size in grid]
    if any(size > most for size, most in zip(sizes, _MAX_GRID, strict=True)):
        raise ValueError(f"the grid {tuple(sizes)} is larger than CUDA's limit of {_MAX_GRID}")
    return max(x, 0) * max(y, 0) * max(z, 0)


def _tensors(arguments: tuple[Any, ...]) -> list[Tensor]:
    """Also those inside a tensor descriptor or a `triton.reinterpret`."""
    found = [
        leaf if isinstance(leaf, Tensor) else getattr(leaf, "base", None)
        for leaf in leaves(arguments)
    ]
    return [each for each in found if isinstance(each, Tensor)]
