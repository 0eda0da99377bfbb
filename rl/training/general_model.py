"""Any family's model as transformers defines it, run on packed rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rl.models.architecture import Architecture, transformers_config
from rl.models.attention import Scores, register_attention
from rl.models.general import logits_of, skeleton
from rl.models.truncation import truncate
from rl.training.model import in_chunks
from rl.training.operations import Operations, packed_attention
from rl.training.packing import Microbatch, Segments
from rl.training.tensor_parallel import TensorGroup
from rl.types import WHOLE, Truncation

_ATTENTION_NAME = "kernelsmith_packed"


class GeneralModel(nn.Module):
    """Its weights have transformers' names. It stays in eval mode, as dropout would make its
    logprobs differ from the Generator's."""

    def __init__(self, architecture: Architecture, ops: Operations) -> None:
        super().__init__()
        register_attention(_ATTENTION_NAME, _attention)
        whole = skeleton(transformers_config(architecture.folder), _ATTENTION_NAME)
        self.model, self.lm_head = whole.model, whole.lm_head
        self.ops, self.tp = ops, TensorGroup(None)
        self.recompute_blocks = False
        self._logits, self._vocabulary = partial(logits_of, whole), architecture.vocabulary
        self._tables = dict(self.named_buffers(remove_duplicate=False))
        if architecture.tied:
            # With no second name for the weight, no sharding or loading can undo the tie.
            del self.lm_head.weight
            self.lm_head.forward = self._tied_head
        for block in self.blocks:
            block.forward = partial(self._run_block, block.forward)
        for name in architecture.adapted:
            self.get_submodule(name.removesuffix(".weight")).register_forward_hook(_add_adapter)

    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.model.layers)

    def restore_buffers(self, device: torch.device) -> None:
        """After `to_empty`. RoPE's frequencies stay in fp32, whatever the weights are in."""
        for name, table in self._tables.items():
            owner, _, leaf = name.rpartition(".")
            setattr(self.get_submodule(owner), leaf, table.to(device))

    def forward(
        self, rows: Microbatch, temperature: float, truncation: Truncation = WHOLE
    ) -> Tensor:  # [targets]
        """The logprob of each target token."""
        hidden = self.model(
            input_ids=rows.tokens[None],
            position_ids=rows.positions[None],
            use_cache=False,
            context=rows.segments,
        ).last_hidden_state[0]

        def logprobs(x: Tensor, tokens: Tensor) -> Tensor:
            logits = truncate(self._logits(x), tokens, temperature, truncation)
            return self.ops.token_logprobs(logits, tokens, temperature)

        x = hidden.index_select(0, rows.target_rows)
        return in_chunks(logprobs, x, rows.target_tokens, self._vocabulary)

    def _run_block(self, forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        if self.recompute_blocks and torch.is_grad_enabled():
            return checkpoint(partial(forward, **options), *inputs, use_reentrant=False)
        return forward(*inputs, **options)

    def _tied_head(self, x: Tensor) -> Tensor:
        return F.linear(x, self.model.embed_tokens.weight, self.lm_head.bias)


def _attention(
    layer: int, queries: Tensor, keys: Tensor, values: Tensor, scores: Scores, segments: Segments
) -> Tensor:
    queries, keys, values = (each[0].transpose(0, 1) for each in (queries, keys, values))
    return packed_attention(queries.contiguous(), keys, values, segments, scores).contiguous()[None]


def _add_adapter(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    adapter = getattr(layer, "adapter", None)
    return output if adapter is None else output + adapter(inputs[0])
