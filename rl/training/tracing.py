"""What each layer of the Trainer's or the ReferenceModel's model computes on given tokens.

Collective; every rank runs the same tokens.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rl.models.general import last_norm
from rl.models.layer_isolation import Isolated, Isolation
from rl.training.general_model import GeneralModel
from rl.training.packing import Microbatch, pack
from rl.training.sharded_model import ShardedModel
from rl.types import Batch


def trace_model(model: ShardedModel, tokens: list[int], positions: Sequence[int]) -> Tensor:
    """[1 + layers, positions, width]: the embeddings, then the residual stream after each layer."""
    with ExitStack() as hooks:
        seen = _watch_layers(model, list(positions), hooks)
        _run(model, _packed([*tokens, 0], [len(tokens) - 1]))
    return torch.stack(seen)


def isolate_model(model: ShardedModel, job: Isolation) -> Isolated:
    def feed_layer(block: Any, inputs: Any) -> Any:
        return job.inputs_like(inputs[0]), None, *inputs[2:]

    def feed_norm(block: Any, inputs: Any, output: Any) -> Any:
        return job.inputs_like(output[0]), torch.zeros_like(output[1])

    def feed_general(module: Any, inputs: Any) -> Any:
        return job.inputs_like(inputs[0]), *inputs[1:]

    rows = _packed(job.tokens, job.rows)
    positions = rows.positions + job.shift if job.rotate else torch.zeros_like(rows.positions)
    blocks = model.module.blocks
    with ExitStack() as hooks:
        seen = _watch_layers(model, job.rows, hooks)
        if isinstance(model.module, GeneralModel):
            for module in (*blocks, last_norm(model.module.model)):
                hooks.enter_context(module.register_forward_pre_hook(feed_general))
        else:
            for block in blocks:
                hooks.enter_context(block.register_forward_pre_hook(feed_layer))
            hooks.enter_context(blocks[-1].register_forward_hook(feed_norm))
        logprobs = _run(model, replace(rows, positions=positions))
    return Isolated(torch.stack(seen), logprobs)


def _watch_layers(model: ShardedModel, rows: list[int], hooks: ExitStack) -> list[Tensor]:
    seen: list[Tensor] = []

    def keep(output: Tensor | tuple[Tensor, ...]) -> None:
        parts = output if isinstance(output, tuple) else [output]
        seen.append(torch.stack([part.flatten(0, -2)[rows] for part in parts]).float().sum(0).cpu())

    blocks = model.module.blocks
    hooks.enter_context(blocks[0].register_forward_pre_hook(lambda _, inputs: keep(inputs[0])))
    for block in blocks:
        hooks.enter_context(block.register_forward_hook(lambda _, __, output: keep(output)))
    return seen


def _packed(tokens: list[int], predicting: list[int]) -> Microbatch:
    length = len(tokens)
    batch = Batch(
        tokens=torch.tensor(tokens),
        sequence_ids=torch.zeros(length, dtype=torch.long),
        loss_mask=torch.isin(torch.arange(length) - 1, torch.tensor(predicting)),
        sampler_logprobs=torch.zeros(length),
        advantages=torch.zeros(1),
    )
    [[rows]] = pack(batch, budget=length)
    return rows


@torch.no_grad()
def _run(model: ShardedModel, rows: Microbatch) -> Tensor:
    return model.module(rows.to(model.device), 1.0).cpu()
