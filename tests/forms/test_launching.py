import itertools

import pytest
import torch
from triton.backends.nvidia.compiler import CUDABackend
from triton.runtime.jit import JITFunction, create_function_from_signature

from benchmarks.problems.schedules.compiling import model_and_inputs, model_as_written
from rl.forms.schedule import Schedule
from rl.tasks.catalog import find_problem

CASES = {
    "gemm_gelu_32x64x256": Schedule(split=2),
    "gemm_gelu_32x64x512": Schedule(split=2, form="tma"),
    "gptq_mlp_8x64x128": Schedule(8, 32, 512, stages=1, form="packed"),
    "gptq_mlp_64x64x128": Schedule(),
}


def changed(inputs):
    """Each tensor in turn at an address that 16 does not divide and in another type; other rows."""
    for at, x in enumerate(inputs):
        for other in (x.new_empty(x.numel() + 1)[1:].view_as(x), x.float()):
            yield [*inputs[:at], other, *inputs[at + 1 :]]
    for rows in (1, 5):
        yield [inputs[0][:rows], *inputs[1:]]


@pytest.mark.parametrize("id", CASES)
def test_a_kept_kernel_is_the_one_that_triton_would_choose(id, tmp_path, monkeypatch):
    sought, launched = [], []

    class Compiled:
        def __init__(self, kernel, *arguments, grid, warmup, **options):
            bind = create_function_from_signature(kernel.signature, kernel.params, CUDABackend)
            self.variant = lambda given: bind(*given)[1]
            self.made_for = self.variant(arguments)
            sought.append(kernel)

        def __getitem__(self, grid):
            assert len(grid) == 3
            return lambda *given: launched.append(self.variant(given) == self.made_for)

    monkeypatch.setattr(JITFunction, "run", lambda *given, **named: Compiled(*given, **named))
    problem = find_problem(id)
    model = model_as_written(tmp_path, problem, CASES[id])
    inputs = [
        torch.empty_like(x, device="cpu") for x in model_and_inputs(problem.source, "meta")[1]
    ]
    model(*inputs)
    kernels = len(sought)
    model(*map(torch.clone, inputs))
    assert len(sought) == kernels <= len(launched)
    for others in itertools.chain(changed(inputs), [inputs[:2]] * id.startswith("gemm")):
        model(*others)
    assert all(launched)
