"""How much better each reply did than the others of its group."""

import torch
from torch import Tensor

_EPSILON = 1e-6


def centred(rewards: Tensor) -> Tensor:  # [group] -> [group]
    """r - mean(r). Equal rewards give exactly 0, whatever the mean rounds to."""
    if (rewards == rewards[0]).all():
        return torch.zeros_like(rewards)
    return rewards - rewards.mean()


def standardised(rewards: Tensor) -> Tensor:  # [group] -> [group]
    """(r - mean(r)) / std(r), with the sample's standard deviation."""
    differences = centred(rewards)
    return differences / (rewards.std() + _EPSILON) if differences.any() else differences
