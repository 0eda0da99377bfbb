"""On the CPU, machine code is made only to see that it can be, and that is most of an exam's time.

Each real size compiles a kernel again. Triton still lowers it, which finds its errors and its
shared memory, but LLVM and ptxas are spared a kernel whose like they have compiled.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from triton._C.libtriton import llvm
from triton.backends.nvidia.compiler import CUDABackend

_ENTRY = re.compile(r"define ptx_kernel void @(\w+)")
# ptxas refuses one of these that needs more registers than the options leave a thread.
_TENSOR_CORES = re.compile(r"mma[._][\w.]+")
# A much longer kernel may be too slow to compile.
_GROWTH = 2


class _Kind(NamedTuple):
    """What kernels must share for ptxas to treat them alike."""

    name: str = ""
    options: str = ""
    tensor_cores: tuple[str, ...] = ()


def spare_machine_code(at_a_real_size: Callable[[], bool]) -> None:
    lower, optimise = CUDABackend.make_llir, llvm.optimize_module
    to_ptx, to_cubin = CUDABackend.make_ptx, CUDABackend.make_cubin
    compiled: dict[_Kind, int] = {}
    kind, length, spared = _Kind(), 0, False  # Of the kernel that is being compiled.

    def make_llir(backend: Any, source: Any, metadata: Any, options: Any, capability: int) -> str:
        nonlocal kind
        kind = _Kind(options=repr(options))
        return lower(backend, source, metadata, options, capability)

    def optimise_module(module: Any, level: Any) -> None:
        nonlocal kind, length, spared
        text = str(module)
        name, length = "".join(_ENTRY.findall(text)), len(text)
        kind = _Kind(name, kind.options, tuple(_TENSOR_CORES.findall(text)))
        spared = bool(name) and at_a_real_size() and length <= _GROWTH * compiled.get(kind, 0)
        if not spared:
            optimise(module, level)

    def make_ptx(backend: Any, source: str, metadata: dict[str, Any], *options: Any) -> str:
        metadata["name"] = kind.name
        return "" if spared else to_ptx(backend, source, metadata, *options)

    def make_cubin(*arguments: Any) -> bytes:
        if spared:
            return b""
        code = to_cubin(*arguments)
        compiled[kind] = max(length, compiled.get(kind, 0))
        return code

    CUDABackend.make_llir, llvm.optimize_module = make_llir, optimise_module
    CUDABackend.make_ptx, CUDABackend.make_cubin = make_ptx, make_cubin
