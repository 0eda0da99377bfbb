"""Dr. GRPO (arXiv:2503.20783, section 3.2).

    J = 1/(G·L) Σ_i Σ_t min(ρA_i, clip(ρ, 1 - ε, 1 + ε)A_i)
    A_i = r_i - mean(r)

L is the longest reply allowed. Neither a reply's length nor its group's spread scales its weight.
"""

import torch
from torch import Tensor

from rl.loss.advantages import centred
from rl.loss.policy_loss import PolicyLoss


class DrGRPO(PolicyLoss):
    def advantages(self, rewards: Tensor) -> Tensor:
        return centred(rewards)

    def denominators(self, lengths: Tensor) -> Tensor:
        return torch.full_like(lengths, len(lengths) * self.max_new_tokens)
