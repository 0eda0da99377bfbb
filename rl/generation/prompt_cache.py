"""The KV cache of the transformers engine, which holds a prompt once for all of its replies.

transformers' own cache copies every key of every reply at every token, which on a CPU costs
several times as much as the model. This one plugs in as an attention function instead.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rl.models.attention import Scores, attend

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

    def read_prompt(self, layer: int, queries: Tensor, new: Tensor, scores: Scores) -> Tensor:
        held = self.prompt[layer] = _extended(self.prompt.get(layer), new[:, 0])
        return attend(queries, held[:1], held[1:], scores)

    def decode(self, layer: int, queries: Tensor, new: Tensor, scores: Scores) -> Tensor:
        prompt = self.prompt[layer]
        own = self.replies[layer] = _extended(self.replies.get(layer), new)
        scale = scores.scale_for(queries)
        grouped = queries[:, :, 0].unflatten(1, (prompt.shape[1], -1)) * scale  # [r, kv, g, d]
        parts = [torch.einsum("rkgd,ktd->rkgt", grouped, prompt[0]), grouped @ own[0].mT]
        found = scores.capped(torch.cat(parts, dim=-1))
        if scores.window:
            found[..., : -scores.window] = -torch.inf
        weights = found.softmax(dim=-1)
        on_prompt, on_own = weights.split([prompt.shape[2], own.shape[3]], dim=-1)
        output = torch.einsum("rkgt,ktd->rkgd", on_prompt, prompt[1]) + on_own @ own[1]
        return output.flatten(1, 2)[:, :, None]


def cached_attention(
    layer: int,
    queries: Tensor,  # [rows, heads, new tokens, head size]
    keys: Tensor,  # [rows, kv heads, new tokens, head size]
    values: Tensor,
    scores: Scores,
    context: tuple[Sequence[PromptCache], bool],
) -> Tensor:
    prompt_caches, decoding = context
    rows = [cache.rows for cache in prompt_caches]
    step = PromptCache.decode if decoding else PromptCache.read_prompt
    parts = zip(
        prompt_caches, queries.split(rows), torch.stack([keys, values]).split(rows, 1), strict=True
    )
    outputs = [step(cache, layer, own, new, scores) for cache, own, new in parts]
    return torch.cat(outputs).transpose(1, 2).contiguous()


def _extended(held: Tensor | None, new: Tensor) -> Tensor:
    return new if held is None else torch.cat([held, new], dim=-2)
