"""Runs a loss on a small batch, to find what would later fail or quietly train on nothing."""

from dataclasses import fields, replace

import torch
from torch import Tensor

from rl.loss.policy_loss import PolicyLoss, PolicyTokens

_REWARDS, _LENGTHS = (1.0, 0.0, 0.25, 0.0), (3, 1, 4, 2)


@torch.enable_grad()
def try_out(loss: PolicyLoss, *, with_idle_ranks: bool) -> str | None:
    """What is wrong with the loss, if anything."""
    lengths = torch.tensor(_LENGTHS)
    advantages = loss.advantages(torch.tensor(_REWARDS, dtype=torch.float64))
    denominators = loss.denominators(lengths.float())
    for name, found in (("advantages", advantages), ("denominators", denominators)):
        if not isinstance(found, Tensor) or found.shape != lengths.shape:
            return f"{name}() must return a tensor with one number for each reply"
    if not loss.advantages(torch.ones(len(lengths), dtype=torch.float64)).isfinite().all():
        return "advantages() is not finite where all rewards are equal"

    ids = torch.arange(len(lengths)).repeat_interleave(lengths)
    old = -torch.linspace(0.1, 3, len(ids))
    now = (old + 1e-4 * old.sin()).requires_grad_()
    reference = old - 0.1 if loss.settings.kl > 0 else None
    tokens = PolicyTokens(
        now, old, old + 0.01, reference, advantages.float()[ids], denominators[ids], ids
    )
    whole = loss(tokens).total
    if not whole.requires_grad:
        return "it has no gradient. It must depend on tokens.logprobs"
    [gradient] = torch.autograd.grad(whole, now)
    if not (whole.isfinite() and gradient.isfinite().all()):
        return "it or its gradient is not finite"
    shares = [ids == 0, ids > 0, *[ids < 0] * with_idle_ranks]
    in_parts = torch.stack([loss(_share(tokens, chosen)).total for chosen in shares]).sum()
    if not torch.allclose(torch.autograd.grad(in_parts, now)[0], gradient, rtol=1e-3, atol=1e-7):
        return (
            "its gradient depends on how the batch is cut into microbatches. A token's gain may "
            "depend only on its own reply; divide by totals of the batch in denominators()"
        )
    return None


def _share(tokens: PolicyTokens, chosen: Tensor) -> PolicyTokens:
    values = {each.name: getattr(tokens, each.name) for each in fields(tokens)}
    return replace(tokens, **{k: v[chosen] for k, v in values.items() if v is not None})
