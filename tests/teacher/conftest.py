import itertools

import pytest
import torch
from triton.runtime import interpreter as builtin
from triton.runtime.jit import JITFunction

from rl.scoring.candidate.interpreter import Interpreter


class Raising:
    def refuse(self, status, reason):
        raise AssertionError(reason)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """From a solution's source to its module. Triton wants the source in a file."""
    folder, numbers = tmp_path_factory.mktemp("solutions"), itertools.count()

    def module(source):
        (path := folder / f"solution{next(numbers)}.py").write_text(source)
        namespace = {"__name__": path.stem}
        exec(compile(source, path, "exec"), namespace)
        return namespace["ModelNew"]()

    return module


@pytest.fixture(scope="module")
def interpreted():
    """Kernels run in the Scorer's interpreter, which checks each access, but are not compiled."""
    builder, threads = builtin.interpreter_builder, torch.get_num_threads()
    before = dict(vars(builder))
    interpreter = Interpreter()

    def run(kernel, *given, grid, warmup, **named):
        arguments = [*given, *(named[each.name] for each in kernel.params[len(given) :])]
        tensors = [each for each in given if isinstance(each, torch.Tensor)]
        interpreter.launch(kernel, (*grid, 1, 1)[:3], arguments, tensors, Raising())

    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JITFunction, "run", run)
        yield builder
    torch.set_num_threads(threads)
    vars(builder).clear()
    vars(builder).update(before)
