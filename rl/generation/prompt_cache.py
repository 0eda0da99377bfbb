"""The KV cache of the transformers engine, which holds a prompt once for all of its replies.

transformers' own cache copies every key of every reply at every token, which on a CPU costs
several times as much as the model. This one plugs in as an attention function instead.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

ATTENTION_NAME = "kernelsmith_prompt_cache"


class PromptCache:
    """Keys and values by layer, stacked as [2, ...]."""

    def __init__(self) -> None:
        self.prompt: dict[int, Tensor] = {}  # [2, kv heads, prompt tokens, head size]
        self.replies: dict[int, Tensor] = {}  # [2, replies, kv heads, reply tokens, head size]
        self.rows = 1
        """How many rows of the model's batch belong to this prompt."""

    def prefix(self, length: int) -> "PromptCache":
        """A new cache that starts with this one's first `length` prompt tokens."""
        cache = PromptCache()
        cache.prompt = {layer: held[:, :, :length] for layer, held in self.prompt.items()}
        return cache

    def keep(self, rows: list[int]) -> None:
        self.replies = {layer: held[:, rows] for layer, held in self.replies.items()}
        self.rows = len(rows)

    def read_prompt(self, layer: int, queries: Tensor, new: Tensor, scale: float) -> Tensor:
        held = self.prompt[layer] = _extended(self.prompt.get(layer), new[:, 0])
        count, length = queries.shape[2], held.shape[2]
        visible = torch.ones(count, length, dtype=torch.bool).tril(length - count)
        return nn.functional.scaled_dot_product_attention(
            queries, held[:1], held[1:], attn_mask=visible, scale=scale, enable_gqa=True
        )

    def decode(self, layer: int, queries: Tensor, new: Tensor, scale: float) -> Tensor:
        prompt = self.prompt[layer]
        own = self.replies[layer] = _extended(self.replies.get(layer), new)
        grouped = queries[:, :, 0].unflatten(1, (prompt.shape[1], -1)) * scale  # [r, kv, g, d]
        scores = [torch.einsum("rkgd,ktd->rkgt", grouped, prompt[0]), grouped @ own[0].mT]
        weights = torch.cat(scores, dim=-1).softmax(dim=-1)
        on_prompt, on_own = weights.split([prompt.shape[2], own.shape[3]], dim=-1)
        output = torch.einsum("rkgt,ktd->rkgd", on_prompt, prompt[1]) + on_own @ own[1]
        return output.flatten(1, 2)[:, :, None]


def cached_attention(
    module: Any,
    queries: Tensor,  # [rows, heads, new tokens, head size]
    keys: Tensor,  # [rows, kv heads, new tokens, head size]
    values: Tensor,
    mask: Tensor | None,
    *,
    scaling: float,
    prompt_caches: Sequence[PromptCache],
    decoding: bool,
    **unused: Any,
) -> tuple[Tensor, None]:
    rows = [cache.rows for cache in prompt_caches]
    attend = PromptCache.decode if decoding else PromptCache.read_prompt
    parts = zip(
        prompt_caches, queries.split(rows), torch.stack([keys, values]).split(rows, 1), strict=True
    )
    outputs = [attend(cache, module.layer_idx, own, new, scaling) for cache, own, new in parts]
    return torch.cat(outputs).transpose(1, 2), None


def _extended(held: Tensor | None, new: Tensor) -> Tensor:
    return new if held is None else torch.cat([held, new], dim=-2)
