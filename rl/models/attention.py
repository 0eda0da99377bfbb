"""Causal attention over one sequence, in memory that grows with its length and not its square."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

# Up to this many keys, one call with a whole mask is small enough.
_FEW_KEYS = 4096
_QUERIES_AT_ONCE, _CAPPED_QUERIES_AT_ONCE = 1024, 256


@dataclass(frozen=True)
class Scores:
    """How a layer scores its keys."""

    scale: float | None = None
    """By default, one over the root of the head size."""
    window: int | None = None
    """A query sees this many keys, its own included."""
    cap: float | None = None

    def scale_for(self, queries: Tensor) -> float:
        return queries.shape[-1] ** -0.5 if self.scale is None else self.scale

    def capped(self, scores: Tensor) -> Tensor:
        return scores if self.cap is None else (scores / self.cap).tanh() * self.cap


def register_attention(name: str, function: Callable[..., Tensor]) -> None:
    """A transformers model with this `attn_implementation` calls `function` with a layer's index,
    queries, keys, values and `Scores`, and with the `context` that its forward pass was given."""
    from transformers import AttentionInterface, AttentionMaskInterface

    def adapted(
        module: Any,
        queries: Tensor,  # [rows, heads, tokens, head size]
        keys: Tensor,  # [rows, kv heads, tokens, head size]
        values: Tensor,
        attention_mask: int | None,
        *,
        context: Any,
        scaling: float | None = None,
        softcap: float | None = None,
        **unused: Any,
    ) -> tuple[Tensor, None]:  # [rows, tokens, heads, head size]
        scores = Scores(scaling, attention_mask, softcap)
        return function(module.layer_idx, queries, keys, values, scores, context), None

    AttentionInterface.register(name, adapted)
    # Some families tell a layer's window only to their masks, so the window stands in for the mask.
    AttentionMaskInterface.register(name, lambda local_size=None, **unused: local_size)


def attend(
    queries: Tensor,  # [1, heads, queries, head size], of the last tokens
    keys: Tensor,  # [1, kv heads, keys, head size]
    values: Tensor,
    scores: Scores,
) -> Tensor:  # like the queries
    count, length = queries.shape[2], keys.shape[2]
    fused = partial(F.scaled_dot_product_attention, scale=scores.scale, enable_gqa=True)
    if scores.cap is None and length <= _FEW_KEYS:
        return fused(queries, keys, values, attn_mask=_visible(queries, length, scores.window))
    if scores.cap is None and count == length <= (scores.window or length):
        return fused(queries, keys, values, is_causal=True)
    outputs, end = [], length - count
    size = _QUERIES_AT_ONCE if scores.cap is None else _CAPPED_QUERIES_AT_ONCE
    for block in queries.split(size, dim=2):
        start = max(end + 1 - (scores.window or length), 0)
        end += block.shape[2]
        seen = keys[:, :, start:end], values[:, :, start:end]
        if scores.cap is None:
            mask = _reversed_mask(block, end - start, scores.window)
            outputs.append(fused(block.flip(2), *seen, attn_mask=mask).flip(2))
        else:
            outputs.append(checkpoint(_attend_capped, block, *seen, scores, use_reentrant=False))
    return torch.cat(outputs, dim=2)


def _visible(queries: Tensor, length: int, window: int | None) -> Tensor:  # [queries, keys]
    earlier = length - queries.shape[2]
    visible = queries.new_ones(queries.shape[2], length, dtype=torch.bool).tril(earlier)
    return visible if window is None else visible.triu(earlier + 1 - window)


def _reversed_mask(queries: Tensor, length: int, window: int | None) -> Tensor:  # [queries, keys]
    """With the last query first, an entry depends only on the sum of its row and its column. So
    all rows are views of one line, which is all that the backward pass has to keep."""
    line = queries.new_full((queries.shape[2] + length,), -torch.inf)
    line[max(length - (window or length), 0) : length] = 0
    return line.as_strided((queries.shape[2], length), (1, 1))


def _attend_capped(queries: Tensor, keys: Tensor, values: Tensor, scores: Scores) -> Tensor:
    """None of PyTorch's fused kernels caps its scores."""
    grouped = queries[0].unflatten(0, (keys.shape[1], -1)).float() * scores.scale_for(queries)
    found = scores.capped(torch.einsum("kgqd,ktd->kgqt", grouped, keys[0].float()))
    hidden = ~_visible(queries, keys.shape[2], scores.window)
    weights = found.masked_fill(hidden, -torch.inf).softmax(dim=-1).to(values.dtype)
    return torch.einsum("kgqt,ktd->kgqd", weights, values[0]).flatten(0, 1)[None]
