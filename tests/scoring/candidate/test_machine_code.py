"""Which kernels the CPU compiles to the end."""

import pytest
import triton
import triton.language as tl
from triton._C.libtriton import llvm
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import ASTSource

from rl.scoring.candidate.machine_code import spare_machine_code


@triton.jit
def total(pointer, BLOCK: tl.constexpr, STEP: tl.constexpr):
    tl.store(pointer, tl.sum(tl.load(pointer + STEP * tl.arange(0, BLOCK))))


@triton.jit
def largest(pointer, BLOCK: tl.constexpr, STEP: tl.constexpr):
    tl.store(pointer, tl.max(tl.load(pointer + STEP * tl.arange(0, BLOCK))))


@triton.jit
def product(pointer, BLOCK: tl.constexpr, STEP: tl.constexpr):
    rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, BLOCK)[None, :]
    left = tl.load(pointer + STEP * rows + tl.arange(0, 64)[None, :])
    tl.store(pointer + rows + columns, tl.dot(left, tl.load(pointer + rows + columns)))


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    monkeypatch.setattr(llvm, "optimize_module", llvm.optimize_module)
    for name in ("make_llir", "make_ptx", "make_cubin"):
        monkeypatch.setattr(CUDABackend, name, getattr(CUDABackend, name))
    rounds = []
    spare_machine_code(lambda: rounds[-1])

    def compile_at(kernel, block, step, real, **options):
        rounds.append(real)
        types = {"pointer": "*fp32", "BLOCK": "constexpr", "STEP": "constexpr"}
        source = ASTSource(kernel, types, {"BLOCK": block, "STEP": step})
        return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)

    compile_at(total, 256, 2, real=False)
    return compile_at


def test_at_a_real_size_a_known_kernel_gets_no_machine_code_but_the_same_needs(compiled):
    spared, whole = (compiled(total, 256, 3, real) for real in (True, False))
    assert whole.kernel and not spared.kernel
    assert spared.metadata == whole.metadata and whole.metadata.shared


def test_a_new_or_much_longer_kernel_is_compiled_to_the_end(compiled):
    assert compiled(largest, 256, 2, real=True).kernel
    assert compiled(total, 16384, 2, real=True).kernel


def test_so_is_one_that_may_run_out_of_registers(compiled):
    assert compiled(total, 256, 2, real=True, num_warps=16).kernel
    assert compiled(total, 256, 2, real=True, maxnreg=32).kernel
    assert compiled(product, 64, 2, real=False).kernel
    assert not compiled(product, 64, 3, real=True).kernel
    assert compiled(product, 32, 2, real=True).kernel
