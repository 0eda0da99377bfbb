"""Runs the faster code on the calls that it was verified for, and the module's own on others."""

import functools
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

STANDS_IN = "PyTorch stands in"


@dataclass
class Way:
    function: Callable[..., Any] | None
    """None: the module's own `forward`."""
    mode: str | None = None
    """Of `torch.compile`. None: it is not compiled."""
    compiled: dict[Any, Any] = field(default_factory=dict)


@dataclass
class Case:
    """One kind of call of one module."""

    path: str
    parameters: list[str]
    defaults: dict[str, Any]
    call: dict[str, Any]
    """The arguments, as `described`."""
    settings: list[dict[str, Any]]
    """The class and the plain attributes of each module in it."""
    weights: list[list[str]]
    sizes: list[tuple[int, int, int, int]]
    """Of each that may change: its tensor, its dimension, its least and its greatest value."""
    forms: Callable[..., list[Any]]
    result: Callable[..., Any]
    ways: dict[bool, list[Way]]
    """With and without gradients: the fastest, and then the fastest with kernels."""

    def match(self, module: nn.Module, args: Any, kwargs: Any, devices: Any) -> list[Any] | str:
        """The tensors and the sizes of this call, or why it is another."""
        places = [str(at) for at in range(len(args))]
        names = self.parameters if len(args) <= len(self.parameters) else places
        named, tensors = {**self.defaults, **dict(zip(names, args)), **kwargs}, []  # type: ignore[var-annotated]  # noqa: B905
        if len(named) != len(self.call) or any(
            name not in named or described(named[name], tensors) != value
            for name, value in self.call.items()
        ):
            return "with these arguments"
        modules = list(module.modules())
        if len(modules) != len(self.settings):
            return "with these submodules"
        for each, settings in zip(modules, self.settings, strict=True):
            kind: Any = type(each)
            # This package's own `ModelNew` adds nothing to its `Model`.
            kind = kind.__mro__[1] if kind.__module__ == __package__ else kind
            for name, value in settings.items():
                now = kind.__name__ if name == "class" else getattr(each, name, None)
                if isinstance(now, Tensor) or now != value:
                    return f"with this value of {name}"
            if each is not module and has_hooks(each):
                return "with hooks on a submodule"
        for path in self.weights:
            held: Any = module
            for name in path:
                held = getattr(held, name, None)
            tensors.append(held)
        if not all(isinstance(x, Tensor) and x.layout == torch.strided for x in tensors):
            return "with these weights"
        if tensors[0].device not in devices or any(x.device != tensors[0].device for x in tensors):
            return "on this device"
        sizes = [
            tensors[at].shape[dim] if dim < tensors[at].dim() else 0 for at, dim, _, _ in self.sizes
        ]
        if not all(each[2] <= n <= each[3] for n, each in zip(sizes, self.sizes, strict=True)):
            return "at this size"
        for x, (shape, strides, dtype) in zip(tensors, self.forms(*sizes), strict=True):
            if x.shape != shape or x.stride() != strides or x.dtype != dtype:
                return "with these shapes, strides or types"
        return [*tensors, *sizes]


def described(value: Any, tensors: list[Any]) -> Any:
    """Without its tensors, which are added to `tensors`."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return "<tensor>"
    if isinstance(value, dict):
        return [[key, described(each, tensors)] for key, each in value.items()]
    if isinstance(value, tuple | list):
        return [described(each, tensors) for each in value]
    return value


def has_hooks(module: nn.Module) -> bool:
    forward = len(module._forward_hooks) + len(module._forward_pre_hooks)
    return forward + len(module._backward_hooks) + len(module._backward_pre_hooks) > 0


def devices_named(name: str) -> list[torch.device]:
    if name == "cpu":
        return [torch.device("cpu")] if os.environ.get("TRITON_INTERPRET") == "1" else []
    gpus = range(torch.cuda.device_count())
    return [torch.device("cuda", at) for at in gpus if torch.cuda.get_device_name(at) == name]


def install(
    model: nn.Module, cases: Callable[[], list[Case]], device: str, prefer_kernels: bool
) -> nn.Module:
    for path in dict.fromkeys(case.path for case in cases()):
        module = model.get_submodule(path)
        own = vars(module).get("forward")
        if getattr(getattr(own, "func", None), "__name__", "") == _forward.__name__:
            own = own.args[1]  # type: ignore[union-attr]
        given = module, own, cases, path, devices_named(device), prefer_kernels
        module.forward = functools.partial(_forward, *given)
        # For `inspect.signature`. A pickle would look the method up by name, and find this one.
        module.forward.__wrapped__ = own or functools.partial(type(module).forward, module)  # type: ignore[attr-defined]
    return model


def _forward(
    module: nn.Module,
    own: Any,
    cases: Callable[[], list[Case]],
    path: str,
    devices: list[torch.device],
    prefer_kernels: bool,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    reasons = _transforms()
    for case in [] if reasons else [each for each in cases() if each.path == path]:
        given = case.match(module, args, kwargs, devices)
        if isinstance(given, str):
            reasons.append(given)
            continue
        tensors = given[: len(given) - len(case.sizes)]
        ways = case.ways[torch.is_grad_enabled() and any(x.requires_grad for x in tensors)]
        ways = ways[-1:] if prefer_kernels else ways
        if not ways:
            reasons = ["with gradients"]
            break
        function = ways[0].function or own or type(module).forward
        if ways[0].mode and not torch.compiler.is_compiling():
            if function not in ways[0].compiled:
                dynamic = None if case.sizes else False
                ways[0].compiled[function] = torch.compile(
                    function, mode=ways[0].mode, dynamic=dynamic
                )
            function = ways[0].compiled[function]
        if ways[0].function:
            results = function(*given)
            return case.result(*((results,) if isinstance(results, Tensor) else results))
        return function(*args, **kwargs) if own else function(module, *args, **kwargs)
    if not torch.compiler.is_compiling():
        # Where there is a case for each mode, the mode is not what is amiss.
        reason = min(reasons, key=lambda each: each.endswith("training"))
        warnings.warn(f"{STANDS_IN}, as the kernels were not verified {reason}.", stacklevel=1)
    return own(*args, **kwargs) if own else type(module).forward(module, *args, **kwargs)


def _transforms() -> list[str]:
    if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
        return ["under autocast"]
    if torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return ["under torch.func or with forward-mode gradients"]
    return ["under torch.jit.trace"] if torch.jit.is_tracing() else []
