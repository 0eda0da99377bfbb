"""CUDA C++ in a submission: `load_inline`, and NVRTC through `torch.cuda._compile_kernel`.

Both are compiled in the precompile pass, and found in the cache by the process that has the GPU.
"""

import ctypes
import functools
import hashlib
import importlib.util
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NoReturn
from unittest import mock

import torch
from cuda.bindings import nvrtc
from torch.cuda._utils import _cuda_load_module

from rl.scoring.candidate.conduct import Conduct
from rl.scoring.candidate.observer import Observer
from rl.scoring.protocol import CACHE_FOLDER, Device
from rl.scoring.tensors import tensors_in

# Its import asks the driver for GPUs, after which no forked child could use one.
with mock.patch.object(torch.cuda, "is_available", lambda: True):
    from torch.utils import cpp_extension

Setting = Literal["precompile", "cpu", "gpu"]
_NEEDS_GPU = "CUDA C++ runs only on a GPU, and there is none here."


class CudaCompileError(RuntimeError):
    """The compiler's own words, with the text of the line that it stopped at if that is known."""

    def __init__(self, message: str, source_line: str = "") -> None:
        super().__init__(message)
        self.source_line = source_line


class CudaWatch:
    def __init__(
        self, conduct: Conduct, observer: Observer, device: Device, setting: Setting
    ) -> None:
        self._conduct = conduct
        self._observer = observer
        self._capability = device.capability
        self._setting = setting
        self._load_inline = cpp_extension.load_inline

    def install(self) -> None:
        os.environ["TORCH_CUDA_ARCH_LIST"] = "{}.{}".format(*self._capability)
        os.environ["MAX_JOBS"] = "2"
        cpp_extension.load_inline = self.load_inline
        torch.cuda._compile_kernel = self.compile_kernel

    def load_inline(self, *args: Any, **kwargs: Any) -> Any:
        options = inspect.signature(self._load_inline).bind(*args, **kwargs).arguments
        if self._setting == "cpu":
            if not options.get("cuda_sources") and "__global__" not in str(options):
                self._conduct.reject("The C++ has no CUDA kernel, so it would run on the host.")
            return self._unbuilt(options, _NEEDS_GPU)
        if cpp_extension.CUDA_HOME is None:
            return self._unbuilt(options, "`load_inline` needs nvcc. Set CUDA_HOME.")
        folder = Path(CACHE_FOLDER, _digest(options | {"build_directory": None})).resolve()
        library = folder / f"{options['name']}.so"
        if library.exists():
            module = _import(options["name"], library, options.get("is_python_module", True))
        else:
            module = self._build(options, folder)
        self._conduct.libraries += [path.read_bytes() for path in folder.glob("*.so")]
        if self._setting == "precompile" and not isinstance(module, str | None):
            return _Unrunnable(self._conduct.leave_to_gpu)
        return module

    def compile_kernel(
        self,
        kernel_source: str,
        kernel_name: str,
        compute_capability: str | None = None,
        cuda_include_dirs: list[str] | None = None,
        nvcc_options: list[str] | None = None,
    ) -> Callable[..., None]:
        architecture = compute_capability or "{}{}".format(*self._capability)
        headers = [*(cuda_include_dirs or []), *_header_folders()]
        options = [f"--gpu-architecture=sm_{architecture}", *(nvcc_options or [])]
        options += [f"-I{folder}" for folder in headers]
        cached = Path(CACHE_FOLDER, _digest([kernel_source, kernel_name, options]))
        if not cached.exists():
            cached.parent.mkdir(exist_ok=True)
            cached.write_bytes(b"\0".join(self._nvrtc(kernel_source, kernel_name, options)))
        name, _, binary = cached.read_bytes().partition(b"\0")
        self._conduct.kernel_names.add(name.decode())
        if self._setting == "cpu":
            return _ObservedKernel(_SkippedKernel(self._conduct), self._observer)
        if self._setting == "precompile":
            return _ObservedKernel(None, self._observer)
        kernels: Any = _cuda_load_module(binary, [name.decode()])
        return _ObservedKernel(kernels[name.decode()], self._observer)

    def _unbuilt(self, options: dict[str, Any], reason: str) -> Any:
        """Only calling it ends the judging, or one unused line would save any cheat from a 0."""
        refuse = functools.partial(self._conduct.refuse, "not_judged", reason)
        return _Unrunnable(refuse) if options.get("is_python_module", True) else refuse()

    def _build(self, options: dict[str, Any], folder: Path) -> Any:
        self._conduct.tell(event="building")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            return self._load_inline(**options | {"build_directory": str(folder), "verbose": False})
        except (RuntimeError, ImportError) as error:
            found = re.search(r"([\w.]+)[(:](\d+)[):\d]* (?:\w+ )?(error\b.*)", str(error))
            if not found or not (folder / found[1]).is_file():
                complaints = re.findall(r"(?:error|undefined symbol)\b.*", str(error))
                self._fail(CudaCompileError((complaints or [str(error)[-400:]])[0]))
            self._fail(_located(found[3], (folder / found[1]).read_text(), int(found[2])))

    def _nvrtc(self, source: str, name: str, options: list[str]) -> tuple[bytes, bytes]:
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
        nvrtc.nvrtcAddNameExpression(program, name.encode())
        encoded = [option.encode() for option in options]
        if nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)[0]:
            log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            text = log.rstrip(b"\0").decode(errors="replace")
            found = re.search(r"kernel\.cu\((\d+)\): (?:\w+ )?(error\b.*)", text)
            self._fail(
                _located(found[2], source, int(found[1])) if found else CudaCompileError(text)
            )
        binary = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, binary)
        return nvrtc.nvrtcGetLoweredName(program, name.encode())[1], binary

    def _fail(self, error: CudaCompileError) -> NoReturn:
        self._conduct.compile_errors.append(error)
        raise error from None


class _ObservedKernel:
    def __init__(self, kernel: Any, observer: Observer) -> None:
        self._kernel = kernel
        self._observer = observer

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        with self._observer.launch(tensors_in([args, kwargs])):
            if self._kernel is not None:
                self._kernel(*args, **kwargs)

    def set_shared_memory_config(self, nbytes: int) -> None:
        if self._kernel is not None:
            self._kernel.set_shared_memory_config(nbytes)


class _SkippedKernel:
    def __init__(self, conduct: Conduct) -> None:
        self._conduct = conduct

    def __call__(self, *_: Any, **__: Any) -> None:
        self._conduct.unjudgeable = f"It compiles, but {_NEEDS_GPU}"

    def set_shared_memory_config(self, nbytes: int) -> None:
        """There is no shared memory to set."""


class _Unrunnable:
    """An extension whose host code would find no device."""

    def __init__(self, stop: Callable[[], NoReturn]) -> None:
        self._stop = stop

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        return lambda *_, **__: self._stop()


def _import(name: str, library: Path, is_python_module: bool) -> Any:
    if not is_python_module:
        ctypes.CDLL(str(library))
        return str(library)
    specification = importlib.util.spec_from_file_location(name, library)
    assert specification and specification.loader
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def _header_folders() -> list[Path]:
    """The toolkit's if there is one, and those that are installed with torch."""
    toolkit = [Path(cpp_extension.CUDA_HOME, "include")] if cpp_extension.CUDA_HOME else []
    return toolkit + sorted(Path(torch.__file__).parents[1].glob("nvidia/cu[0-9]*/include"))


def _located(message: str, source: str, line: int) -> CudaCompileError:
    lines = source.split("\n")
    return CudaCompileError(message, lines[line - 1].strip() if line <= len(lines) else "")


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]
