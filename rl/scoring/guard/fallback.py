"""The guard that ends each file of a kernel. It is copied there, and needs only PyTorch."""

import functools
import inspect
import os
import warnings
import weakref
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch

from rl.graphs.package.contexts import unverified_context
from rl.scoring.signature import call_signature


class KernelGuard:
    """Lets a model's kernels run only as they were verified, and else the problem's PyTorch."""

    def __init__(self, verified: dict[str, Any], problem: str) -> None:
        self.verified, self.problem = verified, problem
        self._known: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()

    def install(self, kind: Any) -> Any:
        """In the class itself, as its code may say `super(ModelNew, self)`."""
        entry = "forward" if kind.__call__ is torch.nn.Module.__call__ else "__call__"
        build, kernels = kind.__init__, getattr(kind, entry)

        @functools.wraps(build)
        def construct(model: Any, *args: Any, **kwargs: Any) -> None:
            build(model, *args, **kwargs)
            args, kwargs = self._in_order(build, args, kwargs)
            dtype = self.verified["dtype"] and getattr(torch, self.verified["dtype"])
            model.as_built = {
                "arguments": (args, kwargs),
                "signature": call_signature([*args, *kwargs.items()]),
                "default_dtype": torch.get_default_dtype(),
                "modes": self._modes(model),
                "weights": {
                    name: self._form(tensor, dtype)
                    for name, tensor in self._tensors(model, attributes=False).items()
                },
            }

        @functools.wraps(kernels)
        def call(model: Any, *args: Any, **kwargs: Any) -> Any:
            args, kwargs = self._in_order(kernels, args, kwargs) if kwargs else (args, kwargs)
            reason = self._unverified(model, [*args, *kwargs.items()])
            if reason is None:
                return kernels(model, *args, **kwargs)
            return self._fall_back(model, args, kwargs, f"the kernel was not verified {reason}")

        kind.__init__, kind.unguarded_forward = construct, kernels
        setattr(kind, entry, call)
        return kind

    def _unverified(self, model: Any, inputs: list[Any]) -> str | None:
        built, device = model.as_built, self.verified["device"]
        weights = self._tensors(model, attributes=False)
        leaves = torch.utils._pytree.tree_leaves(inputs)
        tensors = [each for each in [*leaves, *weights.values()] if torch.is_tensor(each)]
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            return "with gradients, and runs under torch.no_grad()"
        if context := unverified_context():
            return context
        if {self._name_of(each) for each in {tensor.device for tensor in tensors}} != {device}:
            return f"on this device, only on {device}"
        if [built["signature"], call_signature(inputs)] not in self.verified["calls"]:
            return f"for {built['signature']} and the inputs {call_signature(inputs)}"
        same = all(self._form(weights.get(name)) == old for name, old in built["weights"].items())
        if not same or {built["default_dtype"], torch.get_default_dtype()} != {torch.float32}:
            return "with weights of this type or layout"
        modes, known = self._modes(model), self._known.setdefault(model, {})
        if (key := ("reason", *modes.items())) not in known:
            known[key] = self._unverified_mode(model, inputs, tensors[0].device)
        return known[key]

    def _unverified_mode(self, model: Any, inputs: list[Any], device: torch.device) -> str | None:
        """Runs a copy of the reference once, as only that shows dropout in every spelling."""
        reference, mode = self._reference(model, device), self.verified["mode"]
        judged = dict.fromkeys(self._modes(model), mode == "train")
        if self._modes(model) != (judged if mode else model.as_built["modes"]) and (
            self.verified["reads_mode"] or any(map(self._may_read_mode, reference.modules()))
        ):
            return f"in this mode, only in {mode or 'train'} mode"
        reference.to(device, self.verified["dtype"] and getattr(torch, self.verified["dtype"]))
        gpus = [device] if device.type == "cuda" else []
        copies = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, inputs)
        with torch.random.fork_rng(gpus), torch.no_grad():
            before = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
            reference(*copies)
            after = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
        return None if all(map(torch.equal, before, after)) else "with dropout on"

    def _fall_back(self, model: Any, args: Any, kwargs: Any, reason: str) -> Any:
        known, own = self._known.setdefault(model, {}), self._tensors(model)
        if (key := ("reference", *self._modes(model).items())) not in known:
            known[key] = self._reference(model, torch.device("cpu")).to("meta")
        wanted = self._tensors(known[key])
        for name, tensor in wanted.items():
            if name not in own or own[name].shape != tensor.shape:
                raise RuntimeError(f"{reason}; nor can PyTorch stand in, for lack of `{name}`.")
        warnings.warn(f"PyTorch stands in, as {reason}.", stacklevel=1)
        state = {name: own[name] for name in wanted}
        result = torch.func.functional_call(known[key], state, args, kwargs, tie_weights=False)
        for name, tensor in state.items():
            if tensor is not own[name]:  # The reference has replaced a buffer.
                owner, _, attribute = name.rpartition(".")
                setattr(model.get_submodule(owner), attribute, tensor)
        return result

    def _reference(self, model: Any, device: torch.device) -> Any:
        """With weights of its own, in the model's mode. The caller's random numbers stay as are."""
        args, kwargs = deepcopy(model.as_built["arguments"])
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        with torch.random.fork_rng(gpus), torch.inference_mode(False):
            names: dict[str, Any] = {"__name__": __name__}
            exec(compile(self.problem, "<problem>", "exec", dont_inherit=True), names)
            with device:
                reference = names["Model"](*args, **kwargs)
        if self.verified["mode"] or self._modes(model) != model.as_built["modes"]:
            reference.train(model.training)
            modes = self._modes(model)
            for name, module in reference.named_modules():
                module.training = modes.get(name, module.training)
        return reference

    @staticmethod
    def _may_read_mode(module: Any) -> bool:
        known = type(module).__module__.startswith(("torch.nn.", __name__))
        return not known or isinstance(
            module, torch.nn.modules.batchnorm._NormBase | torch.nn.RReLU
        )

    @staticmethod
    def _modes(model: Any) -> dict[str, bool]:
        return {name: module.training for name, module in model.named_modules()}

    @staticmethod
    def _tensors(model: Any, attributes: bool = True) -> dict[str, Any]:
        found = {}
        for prefix, module in model.named_modules(remove_duplicate=False):
            held = (vars(module) if attributes else {}) | module._parameters | module._buffers
            for name, value in held.items():
                if torch.is_tensor(value):
                    found[f"{prefix}.{name}".lstrip(".")] = value
        return found

    @staticmethod
    def _form(tensor: Any, dtype: torch.dtype | None = None) -> str:
        cast = dtype and tensor.is_floating_point()
        return call_signature(
            torch.empty_like(tensor, dtype=dtype, device="meta") if cast else tensor
        )

    @staticmethod
    def _name_of(device: torch.device) -> str | None:
        """Triton launches on the current GPU, whichever holds the tensors."""
        if device.type == "cuda" and device.index == torch.cuda.current_device():
            return torch.cuda.get_device_name(device)
        if device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1":
            return "the CPU, with TRITON_INTERPRET=1"
        return None

    @staticmethod
    def _in_order(method: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Any]:
        bound = inspect.signature(method).bind(None, *args, **kwargs)
        return bound.args[1:], bound.kwargs
