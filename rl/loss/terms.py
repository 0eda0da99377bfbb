"""The per-token terms that the losses share. Every tensor is [tokens]."""

import torch
from torch import Tensor

# exp() of more would overflow a gradient long before it told the policy anything new.
_LARGEST_LOG_RATIO = 20.0


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Of two probabilities, given as logprobs."""
    return (numerator - denominator).clamp(max=_LARGEST_LOG_RATIO).exp()


def clipped_surrogate(ratios: Tensor, advantages: Tensor, low: float, high: float) -> Tensor:
    """min(ρA, clip(ρ, 1 - low, 1 + high)A), from PPO (arXiv:1707.06347, eq. 7)."""
    return torch.minimum(ratios * advantages, ratios.clamp(1 - low, 1 + high) * advantages)


def kl_estimate(logprobs: Tensor, reference: Tensor) -> Tensor:
    """π_ref/π - log(π_ref/π) - 1, which is never negative (arXiv:2402.03300, eq. 4)."""
    log_ratio = (reference - logprobs).clamp(max=_LARGEST_LOG_RATIO)
    return log_ratio.expm1() - log_ratio


def truncated_importance(old: Tensor, sampler: Tensor, cap: float) -> Tensor:
    """min(π_old/π_sampler, cap): the tokens came from the sampler, not from the Trainer."""
    return ratio(old, sampler).clamp(max=cap)
