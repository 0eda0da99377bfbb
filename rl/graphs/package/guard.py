"""Runs the faster code on the calls that it was verified for, and the module's own on others."""

import collections
import contextlib
import copyreg
import enum
import functools
import hashlib
import inspect
import itertools
import logging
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

from rl.graphs.package.contexts import unverified_context
from rl.graphs.package.library import has_strides

STANDS_IN = "PyTorch stands in"
IMPORTABLE = True  # By its name, in another process too.
_TENSORS = (Tensor, nn.Parameter)
_NAMED = (types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType, type)
_PRINTED = (torch.dtype, torch.device, torch.memory_format, numbers.Number, bytes, os.PathLike)
_ON_A_CPU = "on the CPU, where only kernels that were found there run, with TRITON_INTERPRET=1"


@dataclass
class Way:
    function: Callable[..., Any] | None
    """None: the module's own `forward`."""
    mode: str | None = None
    """Of `torch.compile`. None: it is not compiled."""
    compiled: dict[Any, Any] = field(default_factory=dict)

    def ready(self, function: Callable[..., Any], dynamic: bool) -> Callable[..., Any]:
        if not self.mode or torch.compiler.is_compiling():
            return function
        if function not in self.compiled:
            self.compiled[function] = torch.compile(
                function, mode=self.mode, dynamic=None if dynamic else False
            )
            if not self.function:  # It would overlook a hook that is added later.
                torch._dynamo.config.skip_nnmodule_hook_guards = False
        return self.compiled[function]


@dataclass
class Case:
    """One kind of call of one module."""

    path: str
    parameters: list[str]
    defaults: dict[str, Any]
    call: dict[str, Any]
    """The arguments, as `described`."""
    settings: list[dict[str, Any]]
    """The class of each module in it, and the attributes that a call reads, as `setting`."""
    code: list[str]
    """As `fingerprints` gives."""
    weights: list[list[str]]
    ties: list[tuple[int, int]]
    """Pairs of places among the inputs and weights that held one tensor."""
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
        inputs, modules = len(tensors), modules_in(module)
        if len(modules) != len(self.settings):
            return "with these submodules"
        for each, settings in zip(modules, self.settings, strict=True):
            for name, value in settings.items():
                if setting(each, name) != value:
                    return f"with this value of {name}"
            if each is not module and has_hooks(each):
                return "with hooks on a submodule"
        tensors += [_at(module, path) for path in self.weights]
        if not all(isinstance(x, Tensor) and x.layout == torch.strided for x in tensors):
            return "with these weights"
        if not torch.compiler.is_compiling() and any(type(x) not in _TENSORS for x in tensors):
            return "with a subclass of Tensor"
        if any(tensors[one] is not tensors[other] for one, other in self.ties if one >= inputs):
            return "with these weights untied"
        for one, other in itertools.combinations(range(inputs), 2):
            if tensors[one] is tensors[other] and (one, other) not in self.ties:
                return "with one tensor for two arguments"
        if tensors[0].device not in devices or any(x.device != tensors[0].device for x in tensors):
            return "on this device" if devices or tensors[0].is_cuda else _ON_A_CPU
        sizes = [
            tensors[at].shape[dim] if dim < tensors[at].dim() else 0 for at, dim, _, _ in self.sizes
        ]
        if not all(each[2] <= n <= each[3] for n, each in zip(sizes, self.sizes, strict=True)):
            return "at this size"
        for x, (shape, strides, dtype) in zip(tensors, self.forms(*sizes), strict=True):
            if x.shape != shape or x.dtype != dtype or not has_strides(x, strides):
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


def modules_in(module: nn.Module) -> list[nn.Module]:
    return [each for _, each in module.named_modules(remove_duplicate=False)]


def setting(module: nn.Module, name: str) -> Any:
    if name != "class":
        return plain(_at(module, name.split(".")))
    kind = own_class(module)
    # This package's own `ModelNew` adds nothing to its `Model`.
    kind = kind.__mro__[1] if kind.__module__ == __package__ else kind
    return [kind.__name__, _name_of(kind.forward)]


def plain(value: Any, depth: int = 6) -> Any:
    """As literals, so that an attribute can be written down and compared."""
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, float):
        return "nan" if math.isnan(value) else float(value)
    if isinstance(value, Tensor):
        return ["<tensor>", list(value.shape), str(value.dtype)]
    if not depth or isinstance(value, nn.Module | logging.Logger | types.ModuleType):
        return f"<{type(value).__name__}>"
    if isinstance(value, dict):
        return [[plain(key, 1), plain(each, depth - 1)] for key, each in value.items()]
    if isinstance(value, tuple | list | collections.deque):
        return [plain(each, depth - 1) for each in value]
    if isinstance(value, set | frozenset):
        return sorted([str(plain(each, 1)) for each in value])
    if isinstance(value, functools.partial):
        return plain([value.func, value.args, value.keywords], depth)
    if isinstance(value, types.MethodType):
        return [value.__func__.__name__, _name_of(value.__func__), plain(value.__self__, depth - 1)]
    if isinstance(value, types.FunctionType) and _is_local(value):  # Its name says little.
        code, cells = value.__code__, [each.cell_contents for each in value.__closure__ or ()]
        return plain([code.co_names, code.co_consts, value.__defaults__, cells], depth)
    if isinstance(value, _NAMED):
        return value.__name__
    if isinstance(value, types.CodeType):
        return plain([value.co_names, value.co_consts], depth)
    if isinstance(value, slice | range):
        return [value.start, value.stop, value.step]
    if isinstance(value, _PRINTED):
        return str(value)
    if torch.compiler.is_compiling():  # It cannot look into these, so PyTorch stands in.
        return "<unknown>"
    kind = type(value)
    if kind.__module__ == "numpy":
        return [list(value.shape), hashlib.sha256(value.tobytes()).hexdigest()[:16]]
    held = {name: getattr(value, name, None) for name in getattr(kind, "__slots__", ())}
    return [kind.__name__, plain(held | getattr(value, "__dict__", {}), depth)]


def _is_local(function: Any) -> bool:
    return "<" in function.__code__.co_qualname and not _name_of(function).startswith("torch.")


def _name_of(function: Any) -> str:
    """Such that one patched in for it has another."""
    name = function.__code__.co_qualname if isinstance(function, types.FunctionType) else ""
    return f"torch.{name}" if (function.__module__ or "").startswith("torch.") else name


def _at(held: Any, path: list[str]) -> Any:
    for name in path:
        held = getattr(held, name, "<missing>")
    return held


def has_hooks(module: nn.Module) -> bool:
    forward = len(module._forward_hooks) + len(module._forward_pre_hooks)
    backward = len(module._backward_hooks) + len(module._backward_pre_hooks)
    return forward + backward > 0 or "forward" in module.__dict__


def own_class(module: nn.Module) -> Any:
    """As it was before `install`."""
    kind = getattr(type(module), "_without_kernels", None)
    return kind if kind is type(module).__mro__[1] else type(module)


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
    # Where PyTorch was fastest there is nothing to guard, and a guard would make it slower.
    unguarded: dict[Any, Callable[..., Any]] = {}

    @functools.wraps(kind.forward)
    def forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        own, context, key = kind.forward, unverified_context(), None
        reasons = [context] if context else []
        if not reasons and not torch.compiler.is_compiling():
            forms = [(x.shape, x.dtype) for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
            if (key := (own, module.training, torch.is_grad_enabled(), *forms)) in unguarded:
                return unguarded[key](module, *args, **kwargs)
        for case in [] if reasons else [each for each in cases() if each.path == path]:
            given = case.match(module, args, kwargs, devices)
            if isinstance(given, str):
                reasons.append(given)
                continue
            tensors = given[: len(given) - len(case.sizes)]
            ways = case.ways[torch.is_grad_enabled() and any(x.requires_grad for x in tensors)]
            if not ways:
                reasons = ["with gradients"]
                break
            way = ways[-1 if prefer_kernels else 0]
            function = way.ready(way.function or own, dynamic=bool(case.sizes))
            if way.function:
                results = function(*given)
                return case.result(*((results,) if isinstance(results, Tensor) else results))
            if key:
                unguarded[key] = function
            return function(module, *args, **kwargs)
        if not torch.compiler.is_compiling():
            # Where there is a case for each mode, the mode is not what is amiss.
            reason = min(reasons, key=lambda each: each.endswith("training"))
            warnings.warn(f"{STANDS_IN}, as the kernels were not verified {reason}.", stacklevel=1)
        return own(module, *args, **kwargs)

    def reduce(module: nn.Module, protocol: int) -> Any:
        state = kind.__reduce_ex__(module, max(protocol, 2))[2:]
        return _Maker(_empty, kind, cases, path, device, prefer_kernels), (), *state

    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    own = {"forward": forward, "__reduce_ex__": reduce, "_without_kernels": kind}
    return type(kind)(kind.__name__, (kind,), names | own)


def _empty(*how: Any) -> Any:
    return object.__new__(_with_kernels(*how))


class _Maker(functools.partial):
    """A copy calls it, and a pickle holds it."""

    def __reduce__(self) -> Any:
        if IMPORTABLE:
            return functools.partial, (self.func, *self.args)
        lost = "no other process could import their package. `apply` it again after loading"
        warnings.warn(f"The model is saved without its kernels, as {lost}.", stacklevel=2)
        return functools.partial, (copyreg._reconstructor, self.args[0], object, None)  # type: ignore[attr-defined]
