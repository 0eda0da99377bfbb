"""vLLM's model runner, with less to do in the later steps of a burst.

vLLM prepares each step as if any request might have come or gone. In a `Repeat` none has, so the
last step's tables still hold. The model, and the kernel that draws the tokens, are the same.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.worker.gpu.input_batch import InputBatch, prepare_pos_seq_lens
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.sample.logprob import _topk_log_softmax_kernel, compute_token_logprobs
from vllm.v1.worker.gpu.sample.output import SamplerOutput

from rl.generation.vllm_scheduler import Repeat


class BurstRunner(GPUModelRunner):
    exact: bool
    """Whether logprobs must be added up in vLLM's own order, as bitwise mode does."""
    _repeats = False
    # Of the last step.
    _batch: InputBatch
    _tables: tuple[Tensor, ...]
    _output: SamplerOutput

    def add_requests(self, step: SchedulerOutput) -> None:
        """The first of these methods that a step calls. Even with no new request, vLLM would copy
        all settings of sampling again."""
        self._repeats = isinstance(step, Repeat) and not self._batch.is_prefilling_np.any()
        if not self._repeats:
            super().add_requests(step)

    def prepare_inputs(self, step: SchedulerOutput, shape: Any) -> InputBatch:
        if not self._repeats:
            self._batch = super().prepare_inputs(step, shape)
            return self._batch
        last, buffers = self._batch, self.input_buffers
        computed = self.req_states.num_computed_tokens.gpu
        prepare_pos_seq_lens(
            last.idx_mapping, last.query_start_loc, computed, buffers.positions, buffers.seq_lens
        )
        buffers.input_ids[: last.num_reqs] = self._output.sampled_token_ids[:, 0]
        lengths = last.seq_lens_cpu_upper_bound.numpy().copy()
        lengths[: last.num_reqs] += 1
        self._batch = replace(
            last,
            seq_lens_cpu_upper_bound=torch.from_numpy(lengths),
            num_computed_tokens_np=last.num_computed_tokens_np + 1,
        )
        return self._batch

    def prepare_attn(self, batch: InputBatch) -> tuple[tuple[Tensor, ...], Tensor]:
        if not self._repeats:
            self._tables, slots = super().prepare_attn(batch)
            return self._tables, slots
        return self._tables, self.block_tables.compute_slot_mappings(
            batch.idx_mapping,
            batch.query_start_loc,
            batch.positions,
            num_tokens_padded=batch.num_tokens_after_padding,
        )

    def sample(
        self, hidden: Tensor, batch: InputBatch, grammar: Any
    ) -> tuple[SamplerOutput, Tensor, Tensor]:
        if self._repeats:
            self._output = self._sample_again(hidden, batch)
        else:
            self._output, *_ = super().sample(hidden, batch, grammar)
        return self._output, self._output.num_sampled, self._output.num_rejected

    def _sample_again(self, hidden: Tensor, batch: InputBatch) -> SamplerOutput:
        """Each request draws one token, as it did before. Nothing reads the tokens' ranks, which
        are left as they were."""
        rows = slice(batch.num_reqs)
        drawn, logits = self.sampler.sample(
            self.model.compute_logits(hidden[rows]),
            batch.expanded_idx_mapping,
            batch.idx_mapping_np,
            batch.positions[rows],
            batch.input_ids[rows],
            batch.expanded_local_pos,
            return_logprobs=True,
        )
        tokens = drawn[:, None]
        logprobs = (compute_token_logprobs if self.exact else _logprobs)(logits, tokens)
        scores = self._output.logprobs_tensors._replace(logprob_token_ids=tokens, logprobs=logprobs)
        return replace(self._output, sampled_token_ids=tokens, logprobs_tensors=scores)


def _logprobs(logits: Tensor, tokens: Tensor) -> Tensor:  # [rows, vocabulary], [rows, 1]
    """vLLM's kernel in wider blocks. At its own width, one small program goes through a row in
    hundreds of loads, each of which waits for the last."""
    found = logits.new_empty(tokens.shape, dtype=torch.float32)
    _topk_log_softmax_kernel[(len(logits),)](
        *(found, logits, logits.stride(0), tokens, 1, logits.shape[1]),
        BLOCK_SIZE=16384,
        TOPK_BLOCK_SIZE=1,
        num_warps=16,
    )
    return found
