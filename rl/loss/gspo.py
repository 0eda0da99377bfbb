"""GSPO (arXiv:2507.18071).

    J = 1/G Σ_i min(s_i A_i, clip(s_i, 1 - ε_low, 1 + ε_high)A_i)
    s_i = exp(1/|o_i| Σ_t log ρ_it),  A_i = (r_i - mean(r)) / std(r)

A reply has one ratio and is clipped as a whole, so a share of the batch must hold whole replies.
"""

import torch
from torch import Tensor

from rl.loss.grpo import GRPO
from rl.loss.policy_loss import PolicyTokens
from rl.loss.terms import ratio


class GSPO(GRPO):
    def ratios(self, tokens: PolicyTokens) -> Tensor:
        _, reply, lengths = tokens.sequence_ids.unique(return_inverse=True, return_counts=True)
        differences = tokens.logprobs - tokens.old_logprobs
        means = differences.new_zeros(len(lengths)).index_add(0, reply, differences) / lengths
        return ratio(means, torch.zeros_like(means))[reply]
