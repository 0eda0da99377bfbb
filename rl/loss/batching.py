"""Turns scored groups into the batch that a loss is taken over."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np
import torch

from rl.loss.policy_loss import PolicyLoss
from rl.types import Batch, Group

# A prompt, its reply, the reply's sampler logprobs and its advantage.
Example = tuple[list[int], list[int], list[float], float]


def build_batch(groups: Sequence[Group], loss: PolicyLoss) -> Batch:
    """One sequence for each turn that is trained on. Only its own reply is in the mask."""
    examples: list[Example] = []
    for group, rivals in ((each, rivals) for each in groups for rivals in each.rivals()):
        credits = torch.tensor([credit for _, credit in rivals], dtype=torch.float64)
        advantages = credits if group.compared else loss.advantages(credits)
        for (turn, _), advantage in zip(rivals, advantages.tolist(), strict=True):
            examples.append(
                (turn.prompt, turn.completion.tokens, turn.completion.logprobs, advantage)
            )
    return lay_out(examples)


def lay_out(examples: Iterable[Example]) -> Batch:
    examples = list(examples)
    lengths = [len(prompt) + len(reply) for prompt, reply, _, _ in examples]
    tokens, mask = np.empty(sum(lengths), np.int64), np.zeros(sum(lengths), bool)
    logprobs = np.zeros(sum(lengths), np.float32)
    for (prompt, reply, sampled, _), end in zip(examples, accumulate(lengths), strict=True):
        start = end - len(reply)
        tokens[start - len(prompt) : start], tokens[start:end] = prompt, reply
        mask[start:end], logprobs[start:end] = True, sampled
    return Batch(
        tokens=torch.from_numpy(tokens),
        sequence_ids=torch.from_numpy(np.arange(len(lengths)).repeat(np.array(lengths, np.int64))),
        loss_mask=torch.from_numpy(mask),
        sampler_logprobs=torch.from_numpy(logprobs),
        advantages=torch.tensor([example[3] for example in examples], dtype=torch.float32),
    )
