"""Expert parallelism: each rank keeps some of a layer's experts, and the tokens travel to them.

torchtitan's `ExpertParallel` makes the same exchange, but orders tokens in a Triton kernel, which
the CPU path cannot run, and needs its own model, whose weights are not the checkpoint's.
"""

from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed._functional_collectives import all_to_all_single_autograd
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.func import functional_call

from rl.training.tensor_parallel import local


def spread_experts(model: nn.Module, mesh: DeviceMesh) -> list[nn.Module]:
    """Replaces each layer's experts, and returns the replacements."""
    found = [(name, each) for name, each in model.named_modules() if name.endswith(".experts")]
    for name, experts in found:
        model.set_submodule(name, SpreadExperts(experts, mesh))
    return [model.get_submodule(name) for name, _ in found]


class SpreadExperts(nn.Module):
    """Stands in for transformers' stacked experts, under the same names. Collective, forward and
    backward. A rank runs the same operations whatever it is sent, so none waits for another."""

    def __init__(self, experts: Any, mesh: DeviceMesh) -> None:
        super().__init__()
        for name, weight in experts.named_parameters():
            spread = distribute_tensor(weight.data, mesh, [Shard(0)], src_data_rank=None)
            self.register_parameter(name, nn.Parameter(spread, weight.requires_grad))
        self._group = mesh.get_group()
        self._held = experts.num_experts = experts.num_experts // mesh.size()
        self._run = partial(functional_call, experts)

    def forward(
        self,
        x: Tensor,  # [rows, width]
        chosen: Tensor,  # [rows, experts of a token]
        shares: Tensor,  # [rows, experts of a token]
    ) -> Tensor:  # [rows, width]
        group, ranks = self._group, self._group.size()
        leaving = torch.bincount(chosen.flatten(), minlength=ranks * self._held)
        arriving = torch.empty_like(leaving)  # [ranks * held], by sender and then by expert
        dist.all_to_all_single(arriving, leaving, group=group)
        sent, received = torch.stack([leaving, arriving]).view(2, ranks, -1).sum(2).tolist()

        order = chosen.flatten().argsort(stable=True)
        rows = all_to_all_single_autograd(x[order // chosen.shape[1]], received, sent, group)
        experts = torch.repeat_interleave(arriving, output_size=sum(received)) % self._held
        results = all_to_all_single_autograd(self._compute(rows, experts), sent, received, group)
        return (results[order.argsort()].view(*chosen.shape, -1) * shares[..., None]).sum(1)

    def _compute(self, rows: Tensor, experts: Tensor) -> Tensor:
        # Each expert also gets a row of zeros. Its gradient is then 0, and never missing.
        padded = torch.cat([rows, rows.new_zeros(self._held, rows.shape[1])])
        experts = torch.cat([experts, torch.arange(self._held, device=experts.device)])[:, None]
        weights = {name: local(weight) for name, weight in self.named_parameters()}
        return self._run(weights, (padded, experts, padded.new_ones(experts.shape)))[: len(rows)]
