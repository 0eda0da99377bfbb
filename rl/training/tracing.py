"""What each layer of the Trainer's or the ReferenceModel's model computes on given tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rl.training.packing import pack
from rl.training.sharded_model import ShardedModel
from rl.types import Batch


@torch.no_grad()
def trace_model(model: ShardedModel, tokens: list[int], positions: Sequence[int]) -> Tensor:
    """[1 + layers, positions, width]: the embeddings, then the residual stream after each layer.
    Collective; every rank runs the same tokens."""
    length = len(tokens) + 1
    batch = Batch(
        tokens=torch.tensor([*tokens, 0]),
        sequence_ids=torch.zeros(length, dtype=torch.long),
        loss_mask=torch.arange(length) == length - 1,
        sampler_logprobs=torch.zeros(length),
        advantages=torch.zeros(1),
    )
    seen: list[Tensor] = []

    def keep(*parts: Tensor) -> None:
        seen.append(torch.stack([part[list(positions)] for part in parts]).float().sum(0).cpu())

    blocks = list(model.module.layers.values())
    hooks = [blocks[0].register_forward_pre_hook(lambda _, inputs: keep(inputs[0]))]
    hooks += [block.register_forward_hook(lambda _, __, output: keep(*output)) for block in blocks]
    try:
        [[rows]] = pack(batch, budget=length)
        model.module(rows.to(model.device), 1.0)
    finally:
        for hook in hooks:
            hook.remove()
    return torch.stack(seen)
