"""torchtitan's decoder, run on packed rows.

All three families are its Qwen3 model: Llama is that without the Q and K norms, and Qwen2 adds
biases on Q, K and V. It rotates as transformers does, so no weight needs to be permuted.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torchtitan.models.qwen3.model.args import Qwen3ModelArgs
from torchtitan.models.qwen3.model.model import Qwen3Model, TransformerBlock

from rl.models.architecture import Architecture
from rl.models.truncation import truncate
from rl.training.casting import cast
from rl.training.operations import Operations
from rl.training.packing import Microbatch
from rl.training.tensor_parallel import TensorGroup, local
from rl.types import WHOLE, Truncation

# Logits exist for this many tokens × vocabulary at a time, and are recomputed for the gradient.
LOGITS_PER_CHUNK = {"cpu": 1 << 24, "cuda": 1 << 28}


def _like(x: Tensor, weight: Tensor, *, sees_own_heads: bool = False) -> Tensor:
    """This rank's part of a weight, in the precision of `x`."""
    return cast(local(weight, sees_own_heads=sees_own_heads), x.dtype)


def in_chunks(
    logprobs: Callable[[Tensor, Tensor], Tensor], x: Tensor, tokens: Tensor, vocabulary: int
) -> Tensor:
    size = max(1, LOGITS_PER_CHUNK[x.device.type] // vocabulary)
    chunks = zip(x.split(size), tokens.split(size), strict=True)
    return torch.cat([checkpoint(logprobs, *chunk, use_reentrant=False) for chunk in chunks])


class PackedBlock(TransformerBlock):
    """Takes and returns the last layer's output and the residual apart, as vLLM does."""

    def __init__(self, index: int, args: Qwen3ModelArgs, ops: Operations, tp: TensorGroup) -> None:
        super().__init__(index, args)
        self.ops, self.tp, self.epsilon = ops, tp, args.norm_eps

    def forward(
        self, x: Tensor, residual: Tensor | None, rope: Tensor, rows: Microbatch
    ) -> tuple[Tensor, Tensor]:
        ops, weight = self.ops, _like(x, self.attention_norm.weight)
        if residual is None:
            x, residual = ops.norm(x, weight, self.epsilon), x
        else:
            x, residual = ops.add_norm(x, residual, weight, self.epsilon)
        x = self._attend(self.tp.enter(x), rope, rows)
        x, residual = ops.add_norm(x, residual, _like(x, self.ffn_norm.weight), self.epsilon)
        return self._feed_forward(self.tp.enter(x)), residual

    def _attend(self, x: Tensor, rope: Tensor, rows: Microbatch) -> Tensor:
        ops, layer = self.ops, self.attention
        queries, keys, values = (
            self._project(projection, x).unflatten(-1, (-1, layer.head_dim))
            for projection in (layer.wq, layer.wk, layer.wv)
        )
        if layer.q_norm is not None:
            queries, keys = (
                ops.norm(heads, _like(x, norm.weight, sees_own_heads=True), self.epsilon)
                for heads, norm in ((queries, layer.q_norm), (keys, layer.k_norm))
            )
        queries, keys = ops.rotary(queries, keys, rope, rows.positions)
        return self._project_and_sum(
            layer.wo, ops.attention(queries, keys, values, rows.segments).flatten(1)
        )

    def _feed_forward(self, x: Tensor) -> Tensor:
        layer = self.feed_forward
        inner = self.ops.gated(self._project(layer.w1, x), self._project(layer.w3, x))
        return self._project_and_sum(layer.w2, inner)

    def _project(self, layer: nn.Linear, x: Tensor) -> Tensor:
        bias = None if layer.bias is None else _like(x, layer.bias)
        output = self.ops.linear(x, _like(x, layer.weight), bias)
        adapter = getattr(layer, "adapter", None)
        return output if adapter is None else output + adapter(x)

    def _project_and_sum(self, layer: nn.Linear, x: Tensor) -> Tensor:
        adapter = getattr(layer, "adapter", None)
        return self.ops.summed_linear(x, _like(x, layer.weight), self.tp, adapter and adapter(x))


class PolicyModel(Qwen3Model):
    def __init__(self, architecture: Architecture, ops: Operations, tp: TensorGroup) -> None:
        args = Qwen3ModelArgs(
            dim=architecture.width,
            n_layers=architecture.layers,
            n_heads=architecture.heads,
            n_kv_heads=architecture.kv_heads,
            vocab_size=architecture.vocabulary,
            head_dim=architecture.head_size,
            hidden_dim=architecture.ffn_width,
            norm_eps=architecture.norm_epsilon,
            qk_norm=architecture.qk_norm,
        )
        super().__init__(args)
        self.ops, self.tp = ops, tp
        self.recompute_blocks = False
        for index in range(architecture.layers):
            block = self.layers[str(index)] = PackedBlock(index, args, ops, tp)
            for part in architecture.block:
                if part.bias:
                    projection = block.get_submodule(part.titan_name)
                    projection.bias = nn.Parameter(torch.empty(projection.out_features))
        if architecture.tied:
            # With no second name for the weight, no sharding or loading can undo the tie.
            self.output: Any = None

    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.layers.values())

    def forward(
        self, rows: Microbatch, temperature: float, truncation: Truncation = WHOLE
    ) -> Tensor:  # [targets]
        """The logprob of each target token."""
        x, residual = self._embed(rows.tokens), None
        for block in self.layers.values():
            if self.recompute_blocks and torch.is_grad_enabled():
                x, residual = checkpoint(
                    block, x, residual, self.rope_cache, rows, use_reentrant=False
                )
            else:
                with self.ops.in_block():
                    x, residual = block(x, residual, self.rope_cache, rows)
        assert residual is not None
        x, _ = self.ops.add_norm(x, residual, _like(x, self.norm.weight), self.model_args.norm_eps)
        x = self.tp.enter(x).index_select(0, rows.target_rows)
        weight = _like(x, (self.tok_embeddings if self.output is None else self.output).weight)

        def logprobs(chunk: Tensor, tokens: Tensor) -> Tensor:
            logits = self.tp.join_columns(self.ops.linear(chunk, weight))
            logits = truncate(logits, tokens, temperature, truncation)
            return self.ops.token_logprobs(logits, tokens, temperature)

        return in_chunks(logprobs, x, rows.target_tokens, self.vocab_size)

    def _embed(self, tokens: Tensor) -> Tensor:
        table = _like(self.rope_cache, self.tok_embeddings.weight)
        if self.tp.size == 1:
            return F.embedding(tokens, table)
        index = tokens - self.tp.rank * len(table)
        here = (index >= 0) & (index < len(table))
        return self.tp.sum(F.embedding(index * here, table) * here[:, None])
