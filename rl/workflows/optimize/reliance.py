"""What a module's call relies on, and what it does, that a flat graph does not show."""

import random
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rl.graphs.flatten import Untraceable, as_call, tensors_of
from rl.graphs.package.checking import copied, state_kept
from rl.graphs.package.guard import has_hooks, plain

_OF_EVERY_MODULE = frozenset(dir(nn.Module()))


def settings_read(
    module: nn.Module, inputs: dict[str, Any], gradients: bool
) -> list[dict[str, Any]]:
    """Of each module in it, the class, the mode and every other attribute that one call reads.

    Raises `Untraceable` if the call does something that its graph would leave out.
    """
    modules = list(module.modules())
    if any(map(has_hooks, modules)):
        raise Untraceable("it has hooks, or a `forward` that is not its class's.")
    read: dict[int, dict[str, None]] = {id(each): {} for each in modules}

    def noting(each: nn.Module, name: str) -> Any:
        read.get(id(each), {})[name] = None
        return object.__getattribute__(each, name)

    args, kwargs = tree_map_only(Tensor, Tensor.clone, copied(as_call(inputs), gradients))
    before, chance = _held(modules), _chance()
    watching = mock.patch.object(nn.Module, "__getattribute__", noting)
    with state_kept(module), torch.set_grad_enabled(gradients), _NoTensorHooks(), watching:
        result = module(*args, **kwargs)
    after = _held(modules)
    for place in before.keys() | after.keys():
        old, new = before.get(place, ()), after.get(place, ())
        if len(old) != len(new) or not all(map(_same, old, new)):
            raise Untraceable(f"a call changes the attribute `{place[1]}`.")
    if _chance() != chance:
        raise Untraceable("it draws from Python's or NumPy's random numbers.")
    _require_usual_gradients(tensors_of(result))
    return [
        {"class": type(each).__name__, "training": each.training}
        | {
            path: held
            for name in read[id(each)]
            if name not in _OF_EVERY_MODULE
            and not isinstance(getattr(type(each), name, 0), property)
            if not isinstance(value := getattr(each, name, None), Tensor | nn.Module)
            for path, held in _entries(name, value)
        }
        for each in modules
    ]


def _entries(name: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, SimpleNamespace):  # `torch.compile` cannot list its attributes.
        return [x for key, each in vars(value).items() for x in _entries(f"{name}.{key}", each)]
    return [(name, plain(value))]


class _NoTensorHooks(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.register_hook:
            raise Untraceable("it puts a hook on a tensor.")
        return function(*args, **(kwargs or {}))


def _require_usual_gradients(results: list[Tensor]) -> None:
    waiting: list[Any] = [each.grad_fn for each in results]
    seen = {None}
    while waiting:
        if (step := waiting.pop()) not in seen:
            if isinstance(step, torch.autograd.function.BackwardCFunction):
                raise Untraceable(f"it has a gradient of its own, {type(step).__name__}.")
            seen.add(step)
            waiting += [each for each, _ in step.next_functions]


def _held(modules: list[nn.Module]) -> dict[tuple[int, str], list[Any]]:
    """The objects themselves, so that a new one cannot pass for an old one."""

    def parts(value: Any) -> list[Any]:
        opaque = isinstance(value, Tensor | nn.Module)
        return [value, *([] if opaque else tree_leaves(dict(getattr(value, "__dict__", {}))))]

    return {
        (at, name): [plain(value), *(x for leaf in tree_leaves(value) for x in parts(leaf))]
        for at, each in enumerate(modules)
        for name, value in vars(each).items()
        if name not in _OF_EVERY_MODULE
    }


def _same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) in (int, float, str, list) and old == new)


def _chance() -> Any:
    return random.getstate(), repr([np.asarray(each).tolist() for each in np.random.get_state()])
