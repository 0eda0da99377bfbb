"""What every loss has in common: a sum over tokens, each divided by a number that is fixed
for the whole batch. Any split of the batch therefore adds up to the same loss and gradient."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from rl.config.training import LossConfig
from rl.loss.terms import clipped_surrogate, kl_estimate, ratio, truncated_importance


@dataclass(frozen=True)
class PolicyTokens:
    """The tokens that the policy wrote, in some of a batch's sequences. Each is [tokens]."""

    logprobs: Tensor
    old_logprobs: Tensor
    sampler_logprobs: Tensor
    reference_logprobs: Tensor | None
    advantages: Tensor
    denominators: Tensor
    sequence_ids: Tensor


@dataclass(frozen=True)
class LossShare:
    """Scalars that add up over the shares of a batch."""

    total: Tensor
    policy: Tensor
    kl: Tensor
    """Before its weight."""
    clipped_tokens: Tensor


class PolicyLoss(ABC):
    def __init__(self, settings: LossConfig, max_new_tokens: int) -> None:
        self.settings = settings
        self.max_new_tokens = max_new_tokens

    @abstractmethod
    def advantages(self, rewards: Tensor) -> Tensor:  # [group] -> [group]
        """Of the replies to one prompt."""

    @abstractmethod
    def denominators(self, lengths: Tensor) -> Tensor:  # [sequences] -> [sequences]
        """What divides each sequence's tokens, given the reply lengths of the whole batch."""

    def ratios(self, tokens: PolicyTokens) -> Tensor:  # [tokens]
        return ratio(tokens.logprobs, tokens.old_logprobs)

    def gain(self, tokens: PolicyTokens) -> tuple[Tensor, Tensor]:  # both [tokens]
        """What each token adds to the objective, and whether the clip acted on it."""
        ratios, low, high = self.ratios(tokens), self.settings.lower_clip, self.settings.upper_clip
        gain = clipped_surrogate(ratios, tokens.advantages, low, high)
        return gain, gain < ratios * tokens.advantages

    def __call__(self, tokens: PolicyTokens) -> LossShare:
        settings = self.settings
        gain, clipped = self.gain(tokens)
        if settings.importance_cap:
            gain = gain * truncated_importance(
                tokens.old_logprobs, tokens.sampler_logprobs, settings.importance_cap
            )
        policy = -(gain / tokens.denominators).sum()
        kl = torch.zeros_like(policy)
        if settings.kl > 0:
            if tokens.reference_logprobs is None:
                raise ValueError("the KL weight is above 0, but there are no reference logprobs")
            estimates = kl_estimate(tokens.logprobs, tokens.reference_logprobs)
            kl = (estimates / tokens.denominators).sum()
        return LossShare(policy + settings.kl * kl, policy, kl, clipped.sum())
