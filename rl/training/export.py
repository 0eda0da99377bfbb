"""Turns a checkpoint into a model that transformers and vLLM load, in one process on the CPU."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor

from rl.config.training import TrainerConfig
from rl.models.architecture import Architecture
from rl.models.experts import unstacked
from rl.models.storage import load_shards
from rl.models.weights import Shard


def weights_in(
    checkpoint: Path, model: Architecture, settings: TrainerConfig
) -> Iterator[tuple[str, Tensor]]:
    """One at a time. With LoRA, the adapters are merged into the weights of the model's folder."""
    if not (rank := settings.lora_rank):
        for name, shape in model.parameter_shapes().items():
            yield from unstacked(name, _read(checkpoint, name, shape))
        return
    adapted = set(model.adapted)
    for name, shape in model.weight_shapes().items():
        weight = torch.empty(shape)
        load_shards(model.folder, [Shard(name, weight, (0,) * len(shape), tuple(shape))])
        if name in adapted:
            down = _read(checkpoint, f"{name}.lora_A", (rank, shape[1]))
            up = _read(checkpoint, f"{name}.lora_B", (shape[0], rank))
            weight.addmm_(up, down, alpha=settings.lora_alpha / rank)
        yield name, weight


def _read(checkpoint: Path, name: str, shape: tuple[int, ...]) -> Tensor:
    weight = torch.empty(shape)
    with warnings.catch_warnings(action="ignore"):  # That it runs in one process.
        dcp.load({name: {"weight": weight}}, checkpoint_id=checkpoint, no_dist=True)
    return weight
