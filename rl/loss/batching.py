"""Turns scored groups into the batch that a loss is taken over."""

from collections.abc import Sequence

import torch

from rl.loss.policy_loss import PolicyLoss
from rl.types import Batch, Group


def build_batch(groups: Sequence[Group], loss: PolicyLoss) -> Batch:
    """One sequence for each turn of each judged episode."""
    tokens: list[int] = []
    mask: list[bool] = []
    logprobs: list[float] = []
    lengths: list[int] = []
    advantages: list[float] = []
    for episodes in filter(None, (group.judged for group in groups)):
        rewards = torch.tensor([episode.reward for episode in episodes], dtype=torch.float64)
        for episode, advantage in zip(episodes, loss.advantages(rewards).tolist(), strict=True):
            for turn in episode.turns:
                prompt, reply = turn.prompt, turn.completion
                tokens += prompt + reply.tokens
                mask += [False] * len(prompt) + [True] * len(reply.tokens)
                logprobs += [0.0] * len(prompt) + reply.logprobs
                lengths.append(len(prompt) + len(reply.tokens))
                advantages.append(advantage)
    return Batch(
        tokens=torch.tensor(tokens, dtype=torch.long),
        sequence_ids=torch.repeat_interleave(torch.tensor(lengths, dtype=torch.long)),
        loss_mask=torch.tensor(mask, dtype=torch.bool),
        sampler_logprobs=torch.tensor(logprobs, dtype=torch.float32),
        advantages=torch.tensor(advantages, dtype=torch.float32),
    )
