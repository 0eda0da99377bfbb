"""CISPO (MiniMax-M1, arXiv:2506.13585).

    J = 1/Σ_i|o_i| Σ_i Σ_t sg(clip(ρ, 1 - ε_low, 1 + ε_high)) A_i log π

The weight is clipped instead of the update, so no token loses its gradient.
"""

from torch import Tensor

from rl.loss.dapo import DAPO
from rl.loss.policy_loss import PolicyTokens


class CISPO(DAPO):
    def gain(self, tokens: PolicyTokens) -> tuple[Tensor, Tensor]:
        ratios = self.ratios(tokens).detach()
        weights = ratios.clamp(1 - self.settings.lower_clip, 1 + self.settings.upper_clip)
        return weights * tokens.advantages * tokens.logprobs, weights != ratios
