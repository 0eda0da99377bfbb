"""Compares two ways to compute the same: outputs, what they change, and gradients."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from rl.graphs.package.guard import described

# Errors that any honest kernel may make, as a share of a tensor's typical size.
_FLOORS = {torch.bfloat16: 1.6e-2, torch.float16: 2e-3, torch.float32: 1e-4, torch.float64: 1e-9}
_TF32 = 2e-3
_MARGIN = 4
_PLAIN = (bool, int, float, str)


@dataclass
class Expected:
    """PyTorch's results. Others may be four times as far from those in float64, and a floor."""

    structure: Any
    values: dict[str, Tensor]
    sizes: dict[str, float]
    floor: float
    exact: Callable[[], dict[str, Tensor]]

    def complaint(self, structure: Any, got: dict[str, Tensor]) -> str | None:
        if structure != self.structure or got.keys() != self.values.keys():
            odd = sorted(got.keys() ^ self.values.keys())
            return f"only one of them has {odd[0]}" if odd else "the result has another structure"
        for name, own in self.values.items():
            if (got[name].shape, got[name].dtype) != (own.shape, own.dtype):
                return f"{name} has another shape or type"
            size, is_gradient = self.sizes[name], "gradient" in name
            # Within the floor of PyTorch's it passes whatever float64 gives, which is slow.
            near = _distance(got[name], own) <= self.floor * size
            if near and not (is_gradient and own.isnan().any()):
                continue
            truth = self.exact().get(name, own)
            noise = _distance(own, truth)
            if not noise < size / 4 and not is_gradient:  # Random, or beyond the narrow type.
                truth, noise = own, 0
            allowed = _MARGIN * noise + self.floor * size
            if not (error := _distance(got[name], truth)) <= allowed:
                return f"{name} is off by {error:.3g}, where {allowed:.3g} is allowed"
        return None


def observe(
    model: nn.Module,
    args: Any,
    kwargs: Any,
    gradients: bool,
    call: Callable[..., Any] | None = None,
) -> tuple[Any, dict[str, Tensor]]:
    """One call's results by name. The model and the inputs are left as they were."""

    args, kwargs = copied((args, kwargs), gradients)
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []
    described((args, kwargs), inputs)
    versions = [x._version for x in inputs]
    gpus = list({x.device for x in inputs if x.is_cuda})
    kept = state_kept(model, gradients)
    with kept, torch.random.fork_rng(gpus), torch.set_grad_enabled(gradients):
        torch.manual_seed(0)
        structure = described((model if call is None else call)(*args, **kwargs), outputs)
        # Two calls give two objects, such as a cache, which are not equal.
        structure = tree_map(lambda x: x if isinstance(x, _PLAIN) else type(x), structure)
        found = {f"output {at}": x.detach().clone() for at, x in enumerate(outputs)}
        found |= {
            f"input {at}": x.detach() for at, x in enumerate(inputs) if x._version > versions[at]
        }
        leaves = {f"input {at}": x for at, x in enumerate(inputs)} | dict(model.named_parameters())
        leaves = {name: x for name, x in leaves.items() if x.requires_grad}
        if ends := [x for x in outputs if gradients and x.requires_grad]:
            torch.manual_seed(1)
            seeds = [torch.randn(x.shape, device=x.device).bfloat16().to(x.dtype) for x in ends]
            slopes = torch.autograd.grad(ends, list(leaves.values()), seeds, materialize_grads=True)
            found |= {f"the gradient of {name}": x for name, x in zip(leaves, slopes, strict=True)}
        return structure, found | {name: x.clone() for name, x in _state(model).items()}


def copied(inputs: Any, gradients: bool) -> Any:
    """With their strides, which `clone` does not keep. A tensor that is given twice stays one."""

    def fresh(x: Tensor) -> Tensor:
        storage = x.untyped_storage().clone()
        x = x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())
        return x.requires_grad_(gradients and x.is_floating_point())

    new = {id(x): fresh(x) for x in tree_leaves(inputs) if isinstance(x, Tensor)}
    return tree_map(lambda x: new[id(x)] if isinstance(x, Tensor) else copy.deepcopy(x), inputs)


@contextlib.contextmanager
def state_kept(model: nn.Module, gradients: bool = True) -> Iterator[None]:
    before = {name: x.clone() for name, x in _state(model).items()}
    trained = [x for x in model.parameters() if x.requires_grad]
    try:
        if not gradients:  # Frozen weights take this way too, and a model may ask for it.
            model.requires_grad_(False)
        yield
    finally:
        for weight in trained:
            weight.requires_grad_()
        for name, x in _state(model).items():
            if name in before and x.shape == before[name].shape and not x.equal(before[name]):
                x.copy_(before[name])


def expect(model: nn.Module, args: Any, kwargs: Any, gradients: bool) -> Expected:
    structure, own = observe(model, args, kwargs, gradients)
    twins = []
    with contextlib.suppress(RuntimeError):
        twins.append(copy.deepcopy(model))  # The model itself may have kernels in it by then.

    @functools.cache
    def exact() -> dict[str, Tensor]:
        widened = functools.cache(lambda x: x.double() if x.is_floating_point() else x)
        # It may not run in float64, or that may not fit.
        with contextlib.suppress(RuntimeError, IndexError):
            wide = tree_map_only(Tensor, widened, (args, kwargs))
            found = observe(twins.pop().double(), wide[0], wide[1], gradients)[1]
            return {
                name: x.float() if x.dtype != own.get(name, x).dtype else x
                for name, x in found.items()
            }
        return {}

    given: list[Tensor] = []
    described((args, kwargs), given)
    used = [*given, *model.parameters(), *own.values()]
    floor = max(_FLOORS.get(x.dtype, 0) for x in used)
    products = any(x.is_cuda and x.dim() > 1 for x in model.parameters())
    if (products and torch.backends.cudnn.allow_tf32) or torch.backends.cuda.matmul.allow_tf32:
        floor = max(floor, _TF32)
    sizes = {name: _distance(x, x.new_zeros(()), finite=True) for name, x in own.items()}
    # A gradient may cancel to nothing, as that of a bias before a norm does.
    slope = max([size for name, size in sizes.items() if "gradient" in name], default=0)
    for name, x in own.items():
        least = slope / 100 * ("gradient" in name)
        sizes[name] = max(sizes[name], least) if x.is_floating_point() else 1
    return Expected(structure, own, sizes, floor, exact)


def _state(model: nn.Module) -> dict[str, Tensor]:
    return {
        f"{prefix}.{name}".lstrip("."): x
        for prefix, module in model.named_modules()
        for name, x in (vars(module) | module._buffers).items()
        if isinstance(x, Tensor) and not x.requires_grad
    }


def _distance(one: Tensor, other: Tensor, finite: bool = False) -> float:
    """The root of the mean square. For whole numbers, the share that differs."""
    if not one.numel():
        return 0.0
    if not (one.is_floating_point() or one.is_complex()):
        return float((one != other).count_nonzero()) / one.numel()
    gap = one.to(torch.promote_types(one.dtype, torch.float32)) - other
    gap = gap.abs() if gap.is_complex() else gap.abs_()
    # A mask's filler would excuse all the rest.
    same = ~(gap < 1e30) if finite else (one == other) | (one.isnan() & other.isnan())
    return float(torch.linalg.vector_norm(gap.masked_fill_(same, 0))) / one.numel() ** 0.5
