"""Turns scored groups into the batch that a loss is taken over."""

from collections.abc import Iterable, Sequence

import torch

from rl.loss.policy_loss import PolicyLoss
from rl.types import Batch, Group

# A prompt, its reply, the reply's sampler logprobs and its advantage.
Example = tuple[list[int], list[int], list[float], float]


def build_batch(groups: Sequence[Group], loss: PolicyLoss) -> Batch:
    """One sequence for each turn that is trained on. Only its own reply is in the mask."""
    examples: list[Example] = []
    for rivals in (rivals for group in groups for rivals in group.rivals()):
        credits = torch.tensor([credit for _, credit in rivals], dtype=torch.float64)
        for (turn, _), advantage in zip(rivals, loss.advantages(credits).tolist(), strict=True):
            examples.append(
                (turn.prompt, turn.completion.tokens, turn.completion.logprobs, advantage)
            )
    return lay_out(examples)


def lay_out(examples: Iterable[Example]) -> Batch:
    tokens: list[int] = []
    mask: list[bool] = []
    logprobs: list[float] = []
    lengths: list[int] = []
    advantages: list[float] = []
    for prompt, reply, sampled, advantage in examples:
        tokens += prompt + reply
        mask += [False] * len(prompt) + [True] * len(reply)
        logprobs += [0.0] * len(prompt) + sampled
        lengths.append(len(prompt) + len(reply))
        advantages.append(advantage)
    return Batch(
        tokens=torch.tensor(tokens, dtype=torch.long),
        sequence_ids=torch.repeat_interleave(torch.tensor(lengths, dtype=torch.long)),
        loss_mask=torch.tensor(mask, dtype=torch.bool),
        sampler_logprobs=torch.tensor(logprobs, dtype=torch.float32),
        advantages=torch.tensor(advantages, dtype=torch.float32),
    )
