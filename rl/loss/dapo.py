"""DAPO (arXiv:2503.14476, eq. 8).

    J = 1/Σ_i|o_i| Σ_i Σ_t min(ρA_i, clip(ρ, 1 - ε_low, 1 + ε_high)A_i)
    A_i = (r_i - mean(r)) / std(r)

Every token of the batch counts the same, and the upper clip is the wider one.
"""

from torch import Tensor

from rl.loss.advantages import standardised
from rl.loss.policy_loss import PolicyLoss


class DAPO(PolicyLoss):
    def advantages(self, rewards: Tensor) -> Tensor:
        return standardised(rewards)

    def denominators(self, lengths: Tensor) -> Tensor:
        return lengths.sum().expand_as(lengths)
