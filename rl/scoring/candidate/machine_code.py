"""On the CPU, machine code is made only to see that it can be, and that is most of an exam's time.

Each real size compiles a kernel again. Triton still lowers it, which finds its errors and its
shared memory, but LLVM and ptxas are spared a kernel that they have had at about that length.
"""

import re
from collections.abc import Callable
from typing import Any

from triton._C.libtriton import llvm
from triton.backends.nvidia.compiler import CUDABackend

_ENTRY = re.compile(r"define ptx_kernel void @(\w+)")
# A much longer one may be too slow to compile.
_GROWTH = 2


def spare_machine_code(at_a_real_size: Callable[[], bool]) -> None:
    optimise, to_ptx, to_cubin = llvm.optimize_module, CUDABackend.make_ptx, CUDABackend.make_cubin
    longest: dict[str, int] = {}
    spared: str | None = None

    def optimise_module(module: Any, level: Any) -> None:
        nonlocal spared
        text, spared = str(module), None
        name = "".join(_ENTRY.findall(text))
        if name and at_a_real_size() and len(text) <= _GROWTH * longest.get(name, 0):
            spared = name
        else:
            longest[name] = max(len(text), longest.get(name, 0))
            optimise(module, level)

    def make_ptx(backend: Any, source: str, metadata: dict[str, Any], *options: Any) -> str:
        metadata["name"] = spared
        return "" if spared else to_ptx(backend, source, metadata, *options)

    llvm.optimize_module, CUDABackend.make_ptx = optimise_module, make_ptx
    CUDABackend.make_cubin = lambda *arguments: b"" if spared else to_cubin(*arguments)
