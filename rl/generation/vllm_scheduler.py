"""vLLM's scheduler, asked once for several steps of decoding.

Its bookkeeping for each reply and step takes the host longer than a small model takes the GPU.
The worker still gets ordinary steps of one token, so it computes what it would have.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import CachedRequestData, SchedulerOutput
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
from vllm.v1.request import Request

from rl.generation.bursts import BURST_STEPS, LONGEST_BURST, burst_length


class Repeat(SchedulerOutput):
    """The same requests as in the step before, each one token further, in the same blocks."""


@dataclass
class _Burst:
    """Steps on the same requests. No block of the cache is handed out between them, so a request
    that has ended meanwhile writes only where no other reads."""

    first: SchedulerOutput
    requests: list[Request]
    length: int
    launched: int = 1
    outputs: list[ModelRunnerOutput] = field(default_factory=list)


class BurstScheduler(AsyncScheduler):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.num_lookahead_tokens = LONGEST_BURST - 1
        self._bursts: deque[_Burst] = deque()
        """Those with a step whose output has not been read."""

    def schedule(self, *arguments: Any) -> SchedulerOutput:
        if self._bursts and (burst := self._bursts[-1]).launched < burst.length:
            delays = self.waiting and burst.launched >= BURST_STEPS
            if not (delays or all(request.is_finished() for request in burst.requests)):
                return self._repeat(burst)
            burst.length = burst.launched
        step = super().schedule(*arguments)
        requests = [self.requests[id] for id in step.scheduled_cached_reqs.req_ids]
        self._bursts.append(_Burst(step, requests, self._length(step, requests)))
        return step

    def update_from_output(self, step: SchedulerOutput, output: ModelRunnerOutput) -> Any:
        """vLLM launches a step before it reads the last, so a burst that is all read is over."""
        burst = self._bursts[0]
        burst.outputs.append(output)
        if len(burst.outputs) < burst.launched:
            return {}
        self._bursts.popleft()
        if burst.launched > 1:
            counts = dict.fromkeys(step.num_scheduled_tokens, burst.launched)
            step, output = replace(step, num_scheduled_tokens=counts), _joined(burst.outputs)
        return super().update_from_output(step, output)

    def _update_request_with_output(
        self, request: Request, tokens: list[int]
    ) -> tuple[list[int], bool]:
        """vLLM asks after each token whether the reply is over. Mostly only the last can end it."""
        early = tokens[:-1]
        limit = min(request.num_prompt_tokens + request.max_tokens, self.max_model_len)
        fits = request.num_tokens + len(tokens) <= limit and not request.async_tokens_to_discard
        if not (early and fits and request.sampling_params.all_stop_token_ids.isdisjoint(early)):
            return super()._update_request_with_output(request, tokens)
        request.append_output_token_ids(early)
        request.num_output_placeholders -= len(early)
        return tokens, super()._update_request_with_output(request, tokens[-1:])[1]

    def _length(self, step: SchedulerOutput, requests: list[Request]) -> int:
        decodes = (
            not step.scheduled_new_reqs and 0 < len(requests) == step.total_num_scheduled_tokens
        )
        # The older runner, which experts get, keeps no positions of its own on the GPU.
        if not (decodes and self.use_v2_model_runner) or any(r.is_prefill_chunk for r in requests):
            return 1
        tokens = [(r.num_computed_tokens, r.num_prompt_tokens + r.max_tokens) for r in requests]
        return burst_length(tokens, self.max_model_len)

    def _repeat(self, burst: _Burst) -> SchedulerOutput:
        first, cached = burst.first, burst.first.scheduled_cached_reqs
        for request in burst.requests:
            request.num_computed_tokens += 1
            request.num_in_flight_tokens += 1
            request.num_output_placeholders += 1
        cached = replace(
            CachedRequestData.make_empty(),
            req_ids=cached.req_ids,
            new_block_ids=[None] * len(cached.req_ids),
            num_computed_tokens=[each + burst.launched for each in cached.num_computed_tokens],
            num_output_tokens=[each + burst.launched for each in cached.num_output_tokens],
        )
        burst.launched += 1
        return replace(
            Repeat.make_empty(),
            scheduled_cached_reqs=cached,
            num_scheduled_tokens=first.num_scheduled_tokens,
            total_num_scheduled_tokens=first.total_num_scheduled_tokens,
            num_common_prefix_blocks=first.num_common_prefix_blocks,
        )


def _joined(outputs: list[ModelRunnerOutput]) -> ModelRunnerOutput:
    """As one step that drew several tokens for each request."""
    last = outputs[-1]
    assert all(each.req_ids == last.req_ids for each in outputs)
    tokens = zip(*(each.sampled_token_ids for each in outputs), strict=True)
    arrays = zip(*(each.logprobs[:3] for each in outputs), strict=True)
    ids, logprobs, ranks = (np.stack(each, 1).reshape(-1, *each[0].shape[1:]) for each in arrays)
    starts = list(range(0, len(ranks) + 1, len(outputs)))
    return replace(
        last,
        sampled_token_ids=[[token for [token] in own] for own in tokens],
        logprobs=LogprobsLists(ids, logprobs, ranks, starts),
    )
