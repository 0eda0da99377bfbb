"""LoRA (arXiv:2106.09685): the weights stay frozen, and W + (α/r)·BA is what leaves the Trainer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from rl.config.training import TrainerConfig
from rl.models.families import split_dimension, transformers_name
from rl.models.setup import ModelSetup
from rl.models.weights import Weights
from rl.training.operations import Operations
from rl.training.sharded_model import ShardedModel


class LoraModel(ShardedModel):
    """Every projection of every block has an adapter. They are small, so each rank holds all."""

    def __init__(
        self, setup: ModelSetup, settings: TrainerConfig, operations: Operations, seed: int
    ) -> None:
        super().__init__(setup, settings, operations, trainable=False)
        self._scale = settings.lora_alpha / settings.lora_rank
        self._adapters: dict[str, tuple[nn.Parameter, nn.Parameter]] = {}
        randomness = torch.Generator().manual_seed(seed)
        adapted = set(setup.architecture.adapted)
        for name, weight in self.parameters.items():
            if transformers_name(name) in adapted:
                rows, columns = weight.shape
                down = torch.rand(settings.lora_rank, columns, generator=randomness) * 2 - 1
                self._adapters[transformers_name(name)] = (
                    nn.Parameter(down.to(self.device) / columns**0.5),
                    nn.Parameter(torch.zeros(rows, settings.lora_rank, device=self.device)),
                )
                layer = self.module.get_submodule(name.removesuffix(".weight"))
                layer.adapter = partial(self._adapt, name)
        self._merged: Weights | None = None

    def learnt(self) -> dict[str, Tensor]:
        return {
            f"{name}.lora_{letter}": matrix
            for name, pair in self._adapters.items()
            for letter, matrix in zip("AB", pair, strict=True)
        }

    def finish_gradients(self) -> None:
        """Each rank has the gradient of its own tokens and its own heads or columns."""
        gradients = [matrix.grad for matrix in self.learnt().values() if matrix.grad is not None]
        total = torch.cat([gradient.flatten() for gradient in gradients])
        dist.all_reduce(total)
        sums = total.split([gradient.numel() for gradient in gradients])
        for gradient, summed in zip(gradients, sums, strict=True):
            gradient.copy_(summed.view_as(gradient))

    @torch.no_grad()
    def weights(self) -> Weights:
        """Merged anew into the same memory, which a transport may have mapped."""
        frozen = self._stored_weights()
        if self._merged is None:
            copies = [replace(each, tensor=each.tensor.float().clone()) for each in frozen.shards]
            self._merged = replace(frozen, shards=copies)
        for shard, merged in zip(frozen.shards, self._merged.shards, strict=True):
            if pair := self._adapters.get(shard.name):
                (down, up), (rows, columns) = pair, shard.region
                merged.tensor.copy_(shard.tensor).addmm_(
                    up[rows], down[:, columns], alpha=self._scale
                )
        return self._merged

    def whole_weights(self) -> Iterator[tuple[str, Tensor]]:
        for name, weight in super().whole_weights():
            if pair := self._adapters.get(name):
                weight = weight.float().addmm(pair[1], pair[0], alpha=self._scale).detach()
            yield name, weight

    def _adapt(self, name: str, x: Tensor) -> Tensor:
        down: Tensor
        up: Tensor
        (down, up), tp = self._adapters[transformers_name(name)], self.module.tp
        if split_dimension(name) == 0:
            up = up.chunk(tp.size)[tp.rank]
        else:
            down = down.chunk(tp.size, dim=1)[tp.rank]
        return F.linear(F.linear(x, down.to(x.dtype)), up.to(x.dtype)) * self._scale
