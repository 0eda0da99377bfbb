"""Top-k and top-p, as the engine samples with them and as the Trainer repeats them.

Two copies of a model round differently, so a token at the edge of the sampler's nucleus may lie
outside the Trainer's. The nucleus is therefore filled from the sampled token first, and then from
the likeliest down. For a token inside the usual nucleus that gives the very same set. For one just
outside, it gives the set that the sampler must have had, and never a logprob of -inf.
"""

import math

import torch
from torch import Tensor

from rl.types import WHOLE, Truncation

# Most nuclei are small, and sorting the whole vocabulary would cost as much as the model does.
_FIRST_WIDTH, _GROWTH = 64, 16
# Bounds the working memory, whatever the caller's chunk.
_LOGITS_AT_ONCE = 1 << 25


def truncate(
    logits: Tensor,  # [rows, vocabulary], before the temperature
    tokens: Tensor,  # [rows], the one that was sampled, or the likeliest if none was yet
    temperature: float,
    truncation: Truncation,
) -> Tensor:  # [rows, vocabulary]
    """The logits, with -inf for the tokens that could not have been sampled."""
    if truncation == WHOLE or not len(logits):
        return logits
    size = max(1, _LOGITS_AT_ONCE // logits.shape[-1])
    chunks = zip(logits.detach().split(size), tokens.split(size), strict=True)
    cut = [_cut(rows.float() / temperature, own[:, None], truncation) for rows, own in chunks]
    return logits.masked_fill(torch.cat(cut), -math.inf)


def _cut(tempered: Tensor, first: Tensor, truncation: Truncation) -> Tensor:
    ranking = tempered.scatter(1, first, math.inf)
    if 0 < truncation.top_k < tempered.shape[-1]:
        places = ranking.topk(truncation.top_k).indices
        beyond = _beyond(tempered.gather(1, places).softmax(-1), truncation.top_p)
        return torch.ones_like(ranking, dtype=torch.bool).scatter_(1, places, beyond)
    return _beyond_nucleus(tempered.softmax(-1), ranking, truncation.top_p, _FIRST_WIDTH)


def _beyond_nucleus(shares: Tensor, ranking: Tensor, top_p: float, width: int) -> Tensor:
    """Looks at the first `width` tokens, and further only in the rows whose nucleus is wider."""
    places = ranking.topk(min(width, shares.shape[-1])).indices
    beyond = _beyond(shares.gather(1, places), top_p)
    cut = torch.ones_like(ranking, dtype=torch.bool).scatter_(1, places, beyond)
    if width < shares.shape[-1] and (wider := ~beyond[:, -1]).any():
        cut[wider] = _beyond_nucleus(shares[wider], ranking[wider], top_p, width * _GROWTH)
    return cut


def _beyond(shares: Tensor, top_p: float) -> Tensor:
    """Whether the tokens before each already add up to `top_p`."""
    before = torch.nn.functional.pad(shares[:, :-1].cumsum(-1), (1, 0))
    return before >= (top_p if top_p < 1 else math.inf)
