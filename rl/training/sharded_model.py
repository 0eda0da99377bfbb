"""One rank's share of a model under FSDP and HSDP, with tensor or expert parallelism."""

from collections.abc import Iterable, Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard

from rl.config.training import Layout
from rl.models.experts import stored_shards, unstacked
from rl.models.families import split_dimension, transformers_name
from rl.models.rope import rope_table
from rl.models.setup import ModelSetup
from rl.models.storage import load_shards
from rl.models.weights import Shard, Weights, WeightsMemo
from rl.training.expert_parallel import spread_experts
from rl.training.general_model import GeneralModel
from rl.training.model import PolicyModel
from rl.training.operations import Operations
from rl.training.packing import Microbatch, pack
from rl.training.tensor_parallel import TensorGroup, distribute_parameters, local, whole
from rl.types import WHOLE, Batch, Truncation


class ShardedModel:
    """Every method is collective: all ranks of the default process group must call it."""

    def __init__(
        self, setup: ModelSetup, layout: Layout, operations: Operations, *, trainable: bool
    ) -> None:
        self.setup, self.layout = setup, layout
        self.device = torch.empty(0, device=setup.device).device
        self._mesh = init_device_mesh(
            setup.device,
            (layout.dp_replicate, layout.dp_shard, layout.tp),
            mesh_dim_names=("replicate", "shard", "tp"),
        )
        tp_mesh = self._mesh["tp"] if layout.tp > 1 else None
        self.module: GeneralModel | PolicyModel
        if setup.architecture.general:
            self.module = GeneralModel(setup.architecture, operations)
        else:
            with torch.device("meta"):
                self.module = PolicyModel(setup.architecture, operations, TensorGroup(tp_mesh))
        if not trainable:
            self.module.to(setup.dtype)
        if tp_mesh:
            distribute_parameters(self.module, tp_mesh)
        self.module.requires_grad_(trainable)
        if layout.ep > 1:
            # The same ranks again. Neighbours exchange tokens, as their links are the fastest.
            self._expert_mesh = init_device_mesh(
                setup.device,
                (layout.dp_replicate, layout.dp_shard // layout.ep, layout.ep),
                mesh_dim_names=("replicate", "shard", "ep"),
            )
            experts = spread_experts(self.module, self._expert_mesh["ep"])
            self._apply_fsdp(experts, self._expert_mesh)
        # transformers' model does not cast its weights itself, so FSDP does, even on one rank.
        if layout.ranks > 1 or (trainable and setup.architecture.general):
            # The root's group holds the embedding and the output layer, which may be one weight.
            self._apply_fsdp([*self.module.blocks, self.module], self._mesh)
        self.module.to_empty(device=self.device)
        if isinstance(self.module, GeneralModel):
            self.module.restore_buffers(self.device)
        else:
            table = rope_table(setup.architecture, setup.context_length)
            self.module.rope_cache = table.to(self.device, setup.dtype)
        # Between passes FSDP may put gathered copies in the modules; these stay the real ones.
        self.parameters: dict[str, Tensor] = dict(self.module.named_parameters())
        self._places = {name: self._place(name, weight) for name, weight in self.parameters.items()}
        self._memo = WeightsMemo(self._describe_weights)
        load_shards(setup.architecture.folder, self._stored_weights().shards)

    def learnt(self) -> dict[str, Tensor]:
        """What an optimiser changes, by names that do not depend on torchtitan's."""
        return {transformers_name(name): weight for name, weight in self.parameters.items()}

    def finish_gradients(self) -> None:
        """After a batch's last backward pass. FSDP has already added up the ranks' gradients."""

    def weights(self) -> Weights:
        return self._stored_weights()

    @torch.no_grad()
    def _stored_weights(self) -> Weights:
        return self._memo.of(local(parameter) for parameter in self.parameters.values())

    def _describe_weights(self) -> Weights:
        shards = []
        for name, parameter in self.parameters.items():
            public_name, offset, shape = self._places[name]
            shards += stored_shards(Shard(public_name, local(parameter).detach(), offset, shape))
        return Weights(shards, self.setup.architecture.ties, self.setup.dtype)

    def whole_weights(self) -> Iterator[tuple[str, Tensor]]:
        """Gathers one weight at a time."""
        for name, parameter in self.parameters.items():
            yield from unstacked(transformers_name(name), whole(parameter).detach())

    def microbatches(self, batch: Batch) -> list[Microbatch]:
        """This rank's. Ranks that differ only in TP get the same ones."""
        layout = self.layout
        budget, ranks = layout.microbatch_tokens, layout.dp_replicate * layout.dp_shard
        # A GPU's memory is planned for the budget, and has no room to spare.
        shares = pack(batch, budget, ranks, spare=budget // 4 if self.device.type == "cpu" else 0)
        return [rows.to(self.device) for rows in shares[dist.get_rank() // layout.tp]]

    def sum_over_shares(self, values: Tensor) -> Tensor:
        """Adds what each data-parallel share found, counting TP ranks once."""
        total = (
            values.clone() if dist.get_rank() % self.layout.tp == 0 else torch.zeros_like(values)
        )
        dist.all_reduce(total)
        return total

    @torch.no_grad()
    def logprobs(
        self, batch: Batch, temperature: float, truncation: Truncation = WHOLE
    ) -> Tensor:  # [tokens]
        found = torch.zeros(len(batch.tokens), device=self.device)
        for rows in self.microbatches(batch):
            found[rows.target_index] = self.module(rows, temperature, truncation)
        return self.sum_over_shares(found).cpu()

    def _apply_fsdp(self, modules: Iterable[nn.Module], ranks: DeviceMesh) -> None:
        mesh = ranks["replicate", "shard"] if self.layout.dp_replicate > 1 else ranks["shard"]
        precision = MixedPrecisionPolicy(self.setup.dtype, torch.float32, cast_forward_inputs=False)
        for module in modules:
            fully_shard(module, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
            assert isinstance(module, FSDPModule)
            # The loss has its own denominator, so ranks add their gradients; gloo can only add.
            module.set_gradient_divide_factor(1.0)
            module.set_force_sum_reduction_for_comms(True)

    def _place(self, name: str, parameter: Tensor) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
        """TP or EP splits a weight evenly; FSDP cuts that part's rows as `torch.chunk` does."""
        offset, part = [0] * parameter.ndim, list(parameter.shape)
        mesh, axis, dimension = self._mesh, "tp", split_dimension(name)
        if self.layout.ep > 1 and parameter.ndim == 3:
            mesh, axis, dimension = self._expert_mesh, "ep", 0
        _, shards, parts = mesh.shape
        if parts > 1 and dimension is not None:
            part[dimension] //= parts
            offset[dimension] = mesh.get_local_rank(axis) * part[dimension]
        rows = -(-part[0] // shards)
        offset[0] += min(mesh.get_local_rank("shard") * rows, part[0])
        return transformers_name(name), tuple(offset), tuple(parameter.shape)
