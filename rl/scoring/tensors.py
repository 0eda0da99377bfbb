"""How a verifier and a candidate both find the tensors of a model and of its result."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_MAX_DEPTH = 3


def leaves(value: Any) -> Iterator[Any]:
    """Everything inside nested tuples, lists and dictionaries, but for None."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield value


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def results_in(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of a result, each with the keys that lead to it. A dictionary has no order."""
    if isinstance(value, dict):
        for key in sorted(value, key=str):
            yield from results_in(value[key], f"{path}[{key!r}]")
    elif isinstance(value, tuple | list):
        for item in value:
            yield from results_in(item, path)
    elif value is not None:
        yield path, value


def even_sample(tensor: Tensor, about: int) -> Tensor:
    # An odd step, so that it does not keep to a few columns.
    return tensor.flatten()[:: tensor.numel() // about | 1].clone()


def state_of(model: nn.Module, depth: int = 0) -> dict[str, Tensor]:
    """Parameters, buffers, and the tensors of plain attributes, lists and dictionaries."""
    state: dict[str, Tensor] = dict(model.named_parameters()) | dict(model.named_buffers())
    modules = dict(model.named_modules())
    seen = {id(each) for each in (*state.values(), *modules.values())}

    def collect(name: str, value: Any, depth: int) -> None:
        if id(value) in seen or depth > _MAX_DEPTH:
            return
        if isinstance(value, Tensor):
            seen.add(id(value))
            state.setdefault(name, value)
        elif isinstance(value, nn.Module | dict | list | tuple):
            held = state_of(value, depth + 1) if isinstance(value, nn.Module) else value
            for key, item in held.items() if isinstance(held, dict) else enumerate(held):
                collect(f"{name}.{key}", item, depth + 1)

    for prefix, module in modules.items():
        for name, value in vars(module).items():
            if name not in _OF_EVERY_MODULE:
                collect(f"{prefix}.{name}".lstrip("."), value, depth)
    return state


def restore(model: nn.Module, state: list[tuple[str, Tensor, Tensor]]) -> None:
    """Put values into their home, and the home back under its name if `forward` bound another."""
    now = state_of(model) if state else {}
    for name, home, values in state:
        home.data.copy_(values.reshape(home.shape))
        if now.get(name) is not home:
            _bind(model, name, home)


def _bind(model: nn.Module, name: str, home: Tensor) -> None:
    *path, last = name.split(".")
    owner: Any = model
    for part in path:
        owner = owner[_key(owner, part)] if _is_plain(owner) else getattr(owner, part)
    if _is_plain(owner):
        owner[_key(owner, last)] = home
    else:
        setattr(owner, last, home)


def _is_plain(owner: Any) -> bool:
    return isinstance(owner, dict | list | tuple)


def _key(container: Any, text: str) -> Any:
    keys = container if isinstance(container, dict) else range(len(container))
    return next(key for key in keys if str(key) == text)


def span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """How many elements lie from a tensor's first to its last."""
    reach = sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    return 0 if 0 in shape else reach + 1


def write(target: Tensor, values: Tensor) -> None:
    """`copy_`, also into an expanded tensor."""
    if 0 in target.stride():
        once = tuple(slice(None if step else 1) for step in target.stride())
        target, values = target[once], values[once]
    target.copy_(values)


def laid_out_as(model: Tensor, values: Tensor, copy: bool = False) -> Tensor:
    """`values` with the strides and offset of `model`, which `to` and `clone` do not keep."""
    if model.layout != torch.strided:
        return values
    strides, start = model.stride(), int(model.storage_offset())
    if not copy and (values.stride(), values.storage_offset()) == (strides, start):
        return values
    memory = values.new_empty(start + span(model.shape, strides))
    target = memory.as_strided(model.shape, strides, start)
    write(target, values)
    return target


def same_bits(one: Tensor, other: Tensor) -> bool:
    """So NaN equals itself."""
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    if not one.is_floating_point():
        return torch.equal(one, other)
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[one.itemsize]
    return torch.equal(one.view(bits), other.view(bits))
