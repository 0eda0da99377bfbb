"""The supervised loss: the mean over all reply tokens of -log π."""

import torch
from torch import Tensor

from rl.config.training import LossConfig
from rl.loss.dapo import DAPO
from rl.loss.policy_loss import PolicyTokens


class Likelihood(DAPO):
    def __init__(self) -> None:
        super().__init__(LossConfig(name="dapo", importance_cap=0), max_new_tokens=0)

    def gain(self, tokens: PolicyTokens) -> tuple[Tensor, Tensor]:
        return tokens.logprobs, torch.zeros_like(tokens.logprobs, dtype=torch.bool)
