"""What a module's call relies on, and what it does, that a flat graph does not show."""

import contextlib
import enum
import logging
import numbers
import os
import random
from collections.abc import Iterator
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
from rl.graphs.package.guard import has_hooks, modules_in, plain, setting

_OF_EVERY_MODULE = frozenset(dir(nn.Module()))
# A call reads these where it goes through all that they hold.
_LISTS = ("_parameters", "_buffers", "_modules")
_COMPARED_WHOLE = (nn.Module, Tensor, enum.Enum, numbers.Number, os.PathLike, logging.Logger)
_IMMUTABLE_TYPE = 1 << 8


def settings_read(
    module: nn.Module, inputs: dict[str, Any], gradients: bool
) -> list[dict[str, Any]]:
    """Of each module in it, the class, the mode and every other attribute that one call reads.

    Raises `Untraceable` if the call does something that its graph would leave out.
    """
    modules = modules_in(module)
    if any(map(has_hooks, modules)):
        raise Untraceable("it has hooks, or a `forward` that is not its class's.")
    watched = [*modules, *(x for each in modules for x in _holders_in(each))]
    read: dict[int, dict[str, None]] = {id(each): {} for each in watched}
    args, kwargs = tree_map_only(Tensor, Tensor.clone, copied(as_call(inputs), gradients))
    before, chance, given = _held(modules), _chance(), _parts((args, kwargs))
    watching = _reads_noted(watched, read)
    with state_kept(module), torch.set_grad_enabled(gradients), _NoTensorHooks(), watching:
        result = module(*args, **kwargs)
    after = _held(modules)
    for place in before.keys() | after.keys():
        if not _same_parts(before.get(place, []), after.get(place, [])):
            raise Untraceable(f"a call changes the attribute `{place[1]}`.")
    if not _same_parts(given, _parts((args, kwargs))):
        raise Untraceable("a call changes a list or a dictionary that it is given.")
    if _chance() != chance:
        raise Untraceable("it draws from Python's or NumPy's random numbers.")
    _require_usual_gradients(tensors_of(result))
    return [
        {name: setting(each, name) for name in ("class", "training", *_paths(each, read))}
        for each in modules
    ]


def _holders_in(owner: Any, depth: int = 3) -> Iterator[Any]:
    """Objects such as a config, which are nothing but their attributes."""
    for value in getattr(owner, "__dict__", {}).values() if depth else ():
        kinds = type(value).__mro__[:-1]
        in_python = all("__dict__" in dir(x) or hasattr(x, "__slots__") for x in kinds)
        mutable = not any(x.__flags__ & _IMMUTABLE_TYPE for x in kinds)
        if kinds and in_python and mutable and not isinstance(value, _COMPARED_WHOLE):
            yield from (value, *_holders_in(value, depth - 1))


@contextlib.contextmanager
def _reads_noted(watched: list[Any], read: dict[int, dict[str, None]]) -> Iterator[None]:
    def noting(usual: Any) -> Any:
        return lambda each, name: read.get(id(each), {}).setdefault(name) or usual(each, name)

    with contextlib.ExitStack() as stack:
        for kind in {type(each) for each in watched}:
            noted = noting(kind.__getattribute__)
            stack.enter_context(mock.patch.object(kind, "__getattribute__", noted))
        yield


def _paths(owner: Any, read: dict[int, dict[str, None]], depth: int = 4) -> Iterator[str]:
    for name in read[id(owner)] if id(owner) in read else vars(owner):
        if _counts(owner, name):
            value = getattr(owner, name, None)
            holds = id(value) in read or isinstance(value, SimpleNamespace)
            if holds and depth and not isinstance(value, nn.Module):
                below = "__class__", *_paths(value, read, depth - 1)
                yield from (f"{name}.{each}" for each in below)
            else:
                yield name


def _counts(owner: Any, name: str) -> bool:
    """Weights and submodules have checks of their own, and a property reads other attributes."""
    if isinstance(getattr(type(owner), name, 0), property):
        return False
    if not isinstance(owner, nn.Module):
        return name != "__class__"
    own = name not in _OF_EVERY_MODULE and all(getattr(owner, x).get(name) is None for x in _LISTS)
    return own or name in _LISTS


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
    return {
        (at, name): _parts(value)
        for at, each in enumerate(modules)
        for name, value in vars(each).items()
        if name not in _OF_EVERY_MODULE
    }


def _parts(value: Any) -> list[Any]:
    """The objects themselves, so that a new one cannot pass for an old one."""
    leaves = tree_leaves(value)
    inner = [
        dict(getattr(x, "__dict__", {})) for x in leaves if not isinstance(x, Tensor | nn.Module)
    ]
    return [plain(value), *leaves, *tree_leaves(inner)]


def _same_parts(olds: list[Any], news: list[Any]) -> bool:
    return len(olds) == len(news) and all(
        old is new or (type(old) is type(new) in (int, float, str, list) and old == new)
        for old, new in zip(olds, news, strict=True)
    )


def _chance() -> Any:
    return random.getstate(), repr([np.asarray(each).tolist() for each in np.random.get_state()])
