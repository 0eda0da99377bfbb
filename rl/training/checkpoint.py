"""The Trainer's state in PyTorch Distributed Checkpoint, which loads under any other layout."""

from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from rl.errors import RunError
from rl.training.sharded_model import ShardedModel


def save_state(model: ShardedModel, optimizer: torch.optim.Optimizer, folder: Path) -> None:
    try:
        dcp.save(_state(model, optimizer), checkpoint_id=folder)
    except dcp.CheckpointException as error:  # Not an Exception: it would end the process.
        raise RunError(f"{folder} cannot be written ({_cause(error)}).") from None


def load_state(model: ShardedModel, optimizer: torch.optim.Optimizer, folder: Path) -> None:
    try:
        dcp.load(_state(model, optimizer), checkpoint_id=folder)
    except dcp.CheckpointException as error:
        raise RunError(
            f"{folder} is damaged ({_cause(error)}). Remove it to resume from the one before."
        ) from None


def _cause(error: dcp.CheckpointException) -> str:
    first, _ = next(iter(error.failures.values()))
    return f"{type(first).__name__}: {' '.join(str(first).split())[:120]}"


def _state(model: ShardedModel, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """The live tensors, so that loading writes into them."""
    state = {}
    for name, parameter in model.learnt().items():
        moments = optimizer.state[parameter]
        if not moments:  # AdamW makes these at its first step.
            moments["step"] = torch.zeros((), device=model.device)
            moments["exp_avg"] = torch.zeros_like(parameter)
            moments["exp_avg_sq"] = torch.zeros_like(parameter)
        state[name] = {"weight": parameter.detach(), **moments}
    return state
