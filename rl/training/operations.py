"""The arithmetic of the forward pass. A subclass can swap any of it without changing the model."""

from contextlib import AbstractContextManager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torchtitan.models.qwen3.model.model import apply_rotary_emb

from rl.models.attention import Scores, attend
from rl.training.packing import Segments
from rl.training.tensor_parallel import TensorGroup


class Operations:
    """PyTorch's own kernels. Every argument is a plain tensor: this rank's part of it."""

    def in_block(self) -> AbstractContextManager[None]:
        """Around a block that is not recomputed as a whole."""
        return nullcontext()

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return F.linear(x, weight, bias)

    def summed_linear(
        self, x: Tensor, weight: Tensor, tp: TensorGroup, addend: Tensor | None = None
    ) -> Tensor:
        """A product whose inputs the ranks divide. Each rank's `addend` joins the same sum."""
        part = self.linear(x, weight)
        return tp.sum(part if addend is None else part + addend)

    def norm(self, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        return F.rms_norm(x, weight.shape, weight, epsilon)

    def add_norm(
        self, x: Tensor, residual: Tensor, weight: Tensor, epsilon: float
    ) -> tuple[Tensor, Tensor]:
        """The norm of the sum, and the sum."""
        residual = residual + x
        return self.norm(residual, weight, epsilon), residual

    def gated(self, gate: Tensor, up: Tensor) -> Tensor:
        return F.silu(gate) * up

    def rotary(
        self,
        queries: Tensor,  # [rows, heads, head size]
        keys: Tensor,  # [rows, kv heads, head size]
        table: Tensor,  # [context, 2 · head size]
        positions: Tensor,  # [rows]
    ) -> tuple[Tensor, Tensor]:
        queries, keys = apply_rotary_emb(queries[None], keys[None], table, positions[None])
        return queries[0], keys[0]

    def attention(
        self,
        queries: Tensor,  # [rows, heads, head size]
        keys: Tensor,  # [rows, kv heads, head size]
        values: Tensor,  # [rows, kv heads, head size]
        segments: Segments,
    ) -> Tensor:  # [rows, heads, head size]
        return packed_attention(queries, keys, values, segments, Scores())

    def token_logprobs(self, logits: Tensor, tokens: Tensor, temperature: float) -> Tensor:
        """[targets, vocabulary] and [targets] -> [targets], in fp32."""
        return -F.cross_entropy(logits.float() / temperature, tokens, reduction="none")


def packed_attention(
    queries: Tensor, keys: Tensor, values: Tensor, segments: Segments, scores: Scores
) -> Tensor:
    keys = keys.index_select(0, segments.key_rows)
    values = values.index_select(0, segments.key_rows)
    if queries.is_cuda and queries.dtype != torch.float32 and scores.cap is None:
        # With fewer queries than keys, FlashAttention aligns its causal mask at the end.
        output = varlen_attn(
            queries,
            keys,
            values,
            segments.query_starts,
            segments.key_starts,
            max(segments.query_lengths),
            max(segments.key_lengths),
            scale=scores.scale,
            window_size=(scores.window - 1 if scores.window else -1, 0),
        )
        assert isinstance(output, Tensor)
        return output
    pieces = zip(
        queries.split(list(segments.query_lengths)),
        keys.split(list(segments.key_lengths)),
        values.split(list(segments.key_lengths)),
        strict=True,
    )
    return torch.cat([_attend(*piece, scores) for piece in pieces])


def _attend(queries: Tensor, keys: Tensor, values: Tensor, scores: Scores) -> Tensor:
    queries, keys, values = (each.transpose(0, 1)[None] for each in (queries, keys, values))
    return attend(queries, keys, values, scores)[0].transpose(0, 1)
