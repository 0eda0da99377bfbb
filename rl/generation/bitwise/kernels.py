"""Every kernel of the engine's forward pass, for the Trainer to call. None has a gradient."""

import torch
from torch import Tensor
from vllm import _custom_ops
from vllm.v1.worker.gpu.sample.gumbel import apply_temperature
from vllm.v1.worker.gpu.sample.logprob import compute_token_logprobs
from vllm.vllm_flash_attn import flash_attn_varlen_func

from rl.errors import UsageError
from rl.generation.bitwise import matmul, norm

_VOCABULARY_PADDING = 64


def require_hopper() -> None:
    if torch.cuda.get_device_capability()[0] != 9:
        raise UsageError(
            "run.bitwise needs FlashAttention 3, and so a Hopper GPU (H100 or H200). "
            f"This is {torch.cuda.get_device_name()}."
        )


def query_length_bound(longest_query: int, head_size: int) -> int:
    """What to tell FlashAttention 3 that the longest query is.

    Up to 64 rows it picks a kernel for decoding. Only at head size 128 does that one take the
    keys in tiles of the same length as the others, and so round the same way.
    """
    return longest_query if head_size == 128 else max(longest_query, 65)


def engine_rope_table(table: Tensor) -> Tensor:
    """[positions, 2 · head size], each angle twice -> [positions, head size], each once."""
    return table.unflatten(-1, (2, 2, -1))[:, :, 0].flatten(1).contiguous()


class EngineKernels:
    linear = staticmethod(matmul.linear)
    add_in_rank_order = staticmethod(matmul.add_in_rank_order)
    add_norm = staticmethod(norm.add_norm)
    norm = staticmethod(norm.norm)

    def __init__(self) -> None:
        require_hopper()

    def gated(self, gate: Tensor, up: Tensor) -> Tensor:
        output = gate.new_empty(gate.shape)
        torch.ops._C.silu_and_mul(output, torch.cat([gate, up], dim=-1))
        return output

    def rotary(
        self, queries: Tensor, keys: Tensor, table: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        queries, keys = (x.clone(memory_format=torch.contiguous_format) for x in (queries, keys))
        _custom_ops.rotary_embedding(
            positions,
            queries.flatten(1),
            keys.flatten(1),
            queries.shape[-1],
            engine_rope_table(table),
            is_neox=True,
        )
        return queries, keys

    def attention(
        self,
        queries: Tensor,  # [rows, heads, head size]
        keys: Tensor,  # [rows, kv heads, head size]
        values: Tensor,  # [rows, kv heads, head size]
        query_starts: Tensor,  # [segments + 1]
        longest_query: int,
        key_rows: Tensor,  # [segments, most keys]
        key_lengths: Tensor,  # [segments]
    ) -> Tensor:
        """The engine's paged kernel, with each row as a page."""
        return flash_attn_varlen_func(
            q=queries,
            k=keys.unsqueeze(1),
            v=values.unsqueeze(1),
            cu_seqlens_q=query_starts,
            max_seqlen_q=query_length_bound(longest_query, queries.shape[-1]),
            block_table=key_rows.int(),
            seqused_k=key_lengths,
            max_seqlen_k=key_rows.shape[1],
            softmax_scale=queries.shape[-1] ** -0.5,
            causal=True,
            num_splits=1,
            fa_version=3,
        )

    def tempered(self, logits: Tensor, temperature: float) -> Tensor:
        """As in the sampler: rounded to the logits' dtype again, in rows of the same alignment."""
        rows, vocabulary = logits.shape
        padded = logits.new_empty(rows, vocabulary + -vocabulary % _VOCABULARY_PADDING)
        output = padded[:, :vocabulary].copy_(logits)
        request_of_row = torch.zeros(rows, dtype=torch.int32, device=logits.device)
        temperatures = torch.full((1,), temperature, dtype=torch.float32, device=logits.device)
        apply_temperature(output, request_of_row, temperatures)
        return output

    def token_logprobs(self, tempered: Tensor, tokens: Tensor) -> Tensor:
        return compute_token_logprobs(tempered, tokens[:, None])[:, 0]
