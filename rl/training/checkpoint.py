"""The Trainer's state in PyTorch Distributed Checkpoint, which loads under any other layout."""

from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from rl.training.sharded_model import ShardedModel


def save_state(model: ShardedModel, optimizer: torch.optim.Optimizer, folder: Path) -> None:
    dcp.save(_state(model, optimizer), checkpoint_id=folder)


def load_state(model: ShardedModel, optimizer: torch.optim.Optimizer, folder: Path) -> None:
    dcp.load(_state(model, optimizer), checkpoint_id=folder)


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
