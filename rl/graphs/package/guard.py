"""Runs the faster code on the calls that it was verified for, and the module's own on others."""

import contextlib
import enum
import functools
import hashlib
import inspect
import math
import numbers
import os
import types
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

STANDS_IN = "PyTorch stands in"
_ON_A_CPU = "on the CPU, where only kernels that were found there run, with TRITON_INTERPRET=1"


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
    """The class of each module in it, and the attributes that a call reads, made `plain`."""
    code: list[str]
    """As `fingerprints` gives."""
    weights: list[list[str]]
    ties: list[tuple[int, int]]
    """Pairs of weights that are one tensor."""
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
            kind = own_class(each)
            # This package's own `ModelNew` adds nothing to its `Model`.
            kind = kind.__mro__[1] if kind.__module__ == __package__ else kind
            for name, value in settings.items():
                now = kind.__name__ if name == "class" else plain(_at(each, name.split(".")))
                if now != value:
                    return f"with this value of {name}"
            if each is not module and has_hooks(each):
                return "with hooks on a submodule"
        tensors += [_at(module, path) for path in self.weights]
        if not all(isinstance(x, Tensor) and x.layout == torch.strided for x in tensors):
            return "with these weights"
        if any(tensors[one] is not tensors[other] for one, other in self.ties):
            return "with these weights untied"
        if tensors[0].device not in devices or any(x.device != tensors[0].device for x in tensors):
            return "on this device" if devices or tensors[0].is_cuda else _ON_A_CPU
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


def plain(value: Any, depth: int = 3) -> Any:
    """As literals, so that an attribute can be written down and compared."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, float):
        return "nan" if math.isnan(value) else float(value)
    if isinstance(value, Tensor):
        return "<tensor>"
    if isinstance(value, torch.dtype | torch.device | numbers.Number):
        return str(value)
    if not depth or isinstance(value, nn.Module):
        return f"<{type(value).__name__}>"
    if isinstance(value, dict):
        return [[plain(key, 1), plain(each, depth - 1)] for key, each in value.items()]
    if isinstance(value, tuple | list):
        return [plain(each, depth - 1) for each in value]
    if isinstance(value, set | frozenset):
        return sorted([str(plain(each, 0)) for each in value])
    if isinstance(value, functools.partial):
        return plain([value.func, value.args, value.keywords], depth)
    if isinstance(value, types.MethodType):
        return "<method>"
    if isinstance(value, (types.FunctionType, types.BuiltinFunctionType, type)):
        code = getattr(value, "__code__", None) if value.__name__ == "<lambda>" else None
        return plain([code.co_names, code.co_consts], 2) if code else value.__name__
    held = vars(value).items() if hasattr(value, "__dict__") else ()
    return [type(value).__name__, *[[name, plain(each, depth - 1)] for name, each in held]]


def _at(held: Any, path: list[str]) -> Any:
    for name in path:
        held = getattr(held, name, None)
    return held


def has_hooks(module: nn.Module) -> bool:
    forward = len(module._forward_hooks) + len(module._forward_pre_hooks)
    backward = len(module._backward_hooks) + len(module._backward_pre_hooks)
    return forward + backward > 0 or "forward" in module.__dict__


def own_class(module: nn.Module) -> Any:
    """As it was before `install`."""
    return getattr(type(module), "_without_kernels", type(module))


def fingerprints(module: nn.Module) -> list[str]:
    """Of the methods of its classes but PyTorch's: by bytecode, and by source where that is there,
    which also holds in another version of Python."""

    def compiled(code: Any) -> Any:
        if not isinstance(code, types.CodeType):
            return plain(code)
        return [code.co_code, code.co_names, [compiled(each) for each in code.co_consts]]

    kinds = dict.fromkeys(kind for each in module.modules() for kind in own_class(each).__mro__)
    methods = [
        inspect.unwrap(method)
        for kind in kinds
        if not kind.__module__.startswith("torch.")
        for name, method in sorted(vars(kind).items())
        if isinstance(method, types.FunctionType) and not name.startswith("__")
    ]
    texts = [[compiled(getattr(each, "__code__", None)) for each in methods]]
    with contextlib.suppress(OSError, TypeError):
        texts.append([inspect.getsource(each) for each in methods])
    return [hashlib.sha256(ascii(each).encode()).hexdigest()[:16] for each in texts]


def devices_named(name: str) -> list[torch.device]:
    if name == "cpu":
        return [torch.device("cpu")] if os.environ.get("TRITON_INTERPRET") == "1" else []
    gpus = range(torch.cuda.device_count())
    return [torch.device("cuda", at) for at in gpus if torch.cuda.get_device_name(at) == name]


def install(
    model: nn.Module, cases: Callable[[], list[Case]], device: str, prefer_kernels: bool
) -> nn.Module:
    for path, code in {case.path: case.code for case in cases()}.items():
        module = model.get_submodule(path)
        if set(code).isdisjoint(fingerprints(module)):
            edited = f"the code of {type(module).__name__} is not what was optimised"
            warnings.warn(f"{STANDS_IN}, as {edited}.", stacklevel=3)
            continue
        module.__class__ = _with_kernels(own_class(module), cases, path, device, prefer_kernels)
    return model


def remove(model: nn.Module) -> nn.Module:
    """Take the kernels out of `model` again, and return it."""
    for module in model.modules():
        module.__class__ = own_class(module)
    return model


def _with_kernels(kind: Any, cases: Any, path: str, device: str, prefer_kernels: bool) -> Any:
    """A subclass, as a `forward` on the instance would tie each copy of it to the original."""
    devices = devices_named(device)

    @functools.wraps(kind.forward)
    def forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return _forward(module, kind.forward, cases, path, devices, prefer_kernels, args, kwargs)

    def reduce(module: nn.Module, protocol: int) -> Any:
        state = kind.__reduce_ex__(module, max(protocol, 2))[2:]
        return _empty, (kind, cases, path, device, prefer_kernels), *state

    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    own = {"forward": forward, "__reduce_ex__": reduce, "_without_kernels": kind}
    return type(kind)(kind.__name__, (kind,), names | own)


def _empty(*how: Any) -> Any:
    return object.__new__(_with_kernels(*how))


def _forward(
    module: nn.Module,
    own: Callable[..., Any],
    cases: Callable[[], list[Case]],
    path: str,
    devices: list[torch.device],
    prefer_kernels: bool,
    args: Any,
    kwargs: Any,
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
        function = ways[0].function or own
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
        return function(module, *args, **kwargs)
    if not torch.compiler.is_compiling():
        # Where there is a case for each mode, the mode is not what is amiss.
        reason = min(reasons, key=lambda each: each.endswith("training"))
        warnings.warn(f"{STANDS_IN}, as the kernels were not verified {reason}.", stacklevel=1)
    return own(module, *args, **kwargs)


def _transforms() -> list[str]:
    forward = len(hooks._global_forward_hooks) + len(hooks._global_forward_pre_hooks)
    if forward + len(hooks._global_backward_hooks) + len(hooks._global_backward_pre_hooks):
        return ["with hooks on all modules"]
    if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
        return ["under autocast"]
    if torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return ["under torch.func or with forward-mode gradients"]
    return ["under torch.jit.trace"] if torch.jit.is_tracing() else []
