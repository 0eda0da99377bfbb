"""GRPO (DeepSeekMath, arXiv:2402.03300, eq. 3).

    J = 1/G Σ_i 1/|o_i| Σ_t [min(ρA_i, clip(ρ, 1 - ε, 1 + ε)A_i) - β KL]
    A_i = (r_i - mean(r)) / std(r)

Every reply counts the same, however long it is.
"""

from torch import Tensor

from rl.loss.advantages import standardised
from rl.loss.policy_loss import PolicyLoss


class GRPO(PolicyLoss):
    def advantages(self, rewards: Tensor) -> Tensor:
        return standardised(rewards)

    def denominators(self, lengths: Tensor) -> Tensor:
        return len(lengths) * lengths
