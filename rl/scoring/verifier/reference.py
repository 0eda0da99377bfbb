"""A problem's own code at one size: its model, its inputs, and whose fault an error is."""

import contextlib
import copy
import linecache
import pickle
import random
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from rl.errors import ProblemError
from rl.problem import Problem, Sizes
from rl.problem_constants import tree_at_sizes
from rl.scoring.conditions import WithoutDropout, seed_all, settle
from rl.scoring.tensors import laid_out_as, results_in, state_of

_MODULE = "reference_problem"
_SEEDERS = ((torch, "manual_seed"), (np.random, "seed"), (random, "seed"))
# Attributes of nn.MultiheadAttention and its kin would otherwise choose a fused path by device.
torch.backends.mha.set_fastpath_enabled(False)


class Reference:
    def __init__(self, problem: Problem, sizes: Sizes, device: str) -> None:
        source, origin = problem.source, problem.origin
        self.problem = problem
        self.origin = origin
        self.sizes = sizes
        self.device = device
        self.result_keys: tuple[str, ...] = ()
        """Of each output of the latest run, where it lies in a dictionary."""
        self._makes_on_device = True
        self._seeds_itself = "seed(" in source
        module = types.ModuleType(_MODULE)
        sys.modules[_MODULE] = module
        linecache.cache[origin] = (len(source), None, source.splitlines(keepends=True), origin)
        with self.blamed():
            code = compile(tree_at_sizes(source, origin, sizes), origin, "exec", dont_inherit=True)
            seed_all(0)
            exec(code, vars(module))
        self.namespace = vars(module)
        for name in ("Model", "get_inputs"):
            if not callable(self.namespace.get(name)):
                raise ProblemError(f"{origin} does not define `{name}`.")
        with self.blamed():
            arguments = self.namespace.get("get_init_inputs", list)()
            self.init_arguments = pickle.dumps(list(arguments or ()))
        if _MODULE.encode() in self.init_arguments:
            raise ProblemError(
                f"{origin}: `get_init_inputs` returns an object of the problem's own classes, "
                "which a solution cannot be given."
            )

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Whatever goes wrong in here is the problem's error, told with its line."""
        try:
            yield
        except (ProblemError, torch.OutOfMemoryError):
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == self.origin]
            text = str(error).strip().partition("\n")[0][:300]
            if isinstance(error, SyntaxError) and error.filename == self.origin:
                lines, text = [error.lineno], error.msg
            place = f"{self.origin}, line {lines[-1]}" if lines else self.origin
            raise ProblemError(f"{place}: {type(error).__name__}: {text}") from error

    def build(self, seed: int, random_weights: bool = True, on_host: bool = False) -> nn.Module:
        """`on_host` draws the weights as KernelBench does: a GPU's generator gives others."""

        def construct() -> nn.Module:
            return self.namespace["Model"](*pickle.loads(self.init_arguments))

        model = self._made(construct, seed, on_host)
        if not isinstance(model, nn.Module):
            raise ProblemError(f"{self.origin}: `Model` must be a torch.nn.Module.")
        if any(map(nn.parameter.is_lazy, state_of(model).values())):
            raise ProblemError(
                f"{self.origin}: a lazy layer has no weights to give. State its size."
            )
        with self.blamed():
            settle(model, self.device, self.problem.mode, self.problem.dtype)
        if random_weights and self.device != "meta":
            _randomise_defaults(model)
        return model

    def inputs(self, seed: int) -> list[Any]:
        with contextlib.ExitStack() as patches:
            # A problem that seeds itself would give every call the same inputs.
            for owner, name in _SEEDERS if self._seeds_itself else ():
                patches.enter_context(mock.patch.object(owner, name))
            made = self._made(self.namespace["get_inputs"], seed)
        if not isinstance(made, list | tuple):
            raise ProblemError(
                f"{self.origin}: `get_inputs` must return a list, not {type(made).__name__}."
            )
        return tree_map_only(Tensor, self._placed, list(made))

    def _placed(self, tensor: Tensor) -> Tensor:
        cast = self.problem.dtype if tensor.is_floating_point() else None
        dtype = getattr(torch, cast) if cast else tensor.dtype
        return laid_out_as(tensor, tensor.detach().to(self.device, dtype))

    def run(self, model: Callable[..., Any], inputs: list[Any]) -> list[Tensor]:
        with self.blamed(), WithoutDropout():
            results = list(results_in(model(*inputs)))
            outputs = [torch.as_tensor(leaf, device=self.device) for _, leaf in results]
        self.result_keys = tuple(keys for keys, _ in results)
        if not outputs:
            raise ProblemError(f"{self.origin}: `Model.forward` returns no tensor.")
        return outputs

    def _made(self, make: Callable[[], Any], seed: int, on_host: bool = False) -> Any:
        """On the device itself where the code allows it: the CPU takes seconds for a gigabyte."""
        if self._makes_on_device and self.device != "cpu" and not on_host:
            try:
                seed_all(seed)
                with torch.device(self.device):
                    return make()
            except torch.OutOfMemoryError:
                raise
            except Exception:
                self._makes_on_device = self.device == "meta"
        with self.blamed(), torch.device("meta" if self.device == "meta" else "cpu"):
            seed_all(seed)
            return make()


def in_float64(model: nn.Module) -> nn.Module:
    twin = copy.deepcopy(model)
    for tensor in state_of(twin).values():
        if tensor.is_floating_point():
            tensor.data = tensor.data.double()
    return twin.double()  # For modules that keep a flat copy of their weights, as an LSTM does.


def _randomise_defaults(model: nn.Module) -> None:
    """Weights of one and biases of zero would let a kernel that ignores them pass."""
    for parameter in model.parameters():
        if parameter.is_floating_point() and parameter.numel():
            low, high = torch.aminmax(parameter)
            step = torch.where(high == 0, 0.25, high.abs() / 2)
            noise = torch.empty_like(parameter).uniform_(-1, 1) * step
            parameter.add_(torch.where(low == high, noise, 0))
    for name, buffer in model.named_buffers():
        if name.endswith("running_mean"):
            buffer.uniform_(-0.25, 0.25)
        elif name.endswith("running_var"):
            buffer.uniform_(0.5, 1.5)
