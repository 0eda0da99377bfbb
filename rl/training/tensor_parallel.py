"""Tensor parallelism: weights are DTensors, and the forward pass computes on their local parts.

Each attention and feed-forward layer takes the whole input, works on its own heads or columns,
and ends in one sum over the ranks. That is vLLM's scheme too, so both add in the same order.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from rl.models.families import split_dimension


def distribute_parameters(model: nn.Module, mesh: DeviceMesh) -> None:
    for name, parameter in list(model.named_parameters()):
        dimension = split_dimension(name)
        placement = Replicate() if dimension is None else Shard(dimension)
        spread = distribute_tensor(parameter.data, mesh, [placement], src_data_rank=None)
        owner, _, leaf = name.rpartition(".")
        model.get_submodule(owner).register_parameter(leaf, nn.Parameter(spread))


def local(weight: Tensor, *, sees_own_heads: bool = False) -> Tensor:
    """A whole weight that meets only this rank's heads gets only a part of its gradient."""
    if not isinstance(weight, DTensor):
        return weight
    return weight.to_local(grad_placements=[Partial()] if sees_own_heads else None)


def whole(tensor: Tensor) -> Tensor:
    """Collective, where it is spread over ranks."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


class TensorGroup:
    """The collectives between tensor-parallel ranks. With one rank they do nothing."""

    def __init__(self, mesh: DeviceMesh | None) -> None:
        self._group = mesh.get_group() if mesh else None
        self.rank = mesh.get_local_rank() if mesh else 0
        self.size = mesh.size() if mesh else 1

    def enter(self, x: Tensor) -> Tensor:
        """Before work that each rank does a part of: the gradients of the parts are summed."""
        return _SumGradients.apply(x, self._group) if self._group else x

    def sum(self, x: Tensor) -> Tensor:
        return _Sum.apply(x, self._group) if self._group else x

    def join_columns(self, x: Tensor) -> Tensor:
        return _JoinColumns.apply(x, self._group) if self._group else x


def _summed(x: Tensor, group: dist.ProcessGroup) -> Tensor:
    total = x.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=group)
    return total


class _SumGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: dist.ProcessGroup) -> Tensor:
        ctx.group = group
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _summed(gradient, ctx.group), None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: dist.ProcessGroup) -> Tensor:
        return _summed(x, group)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


class _JoinColumns(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: dist.ProcessGroup) -> Tensor:
        ctx.first, ctx.width = group.rank() * x.shape[-1], x.shape[-1]
        parts = [torch.empty_like(x) for _ in range(group.size())]
        if x.numel():
            dist.all_gather(parts, x.contiguous(), group=group)
        return torch.cat(parts, dim=-1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.narrow(-1, ctx.first, ctx.width), None
