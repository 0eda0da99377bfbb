"""The engine for a GPU: one rank of vLLM, in this process."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from vllm import EngineArgs, LLMEngine, SamplingParams

from rl.config.generation import GeneratorConfig
from rl.config.run import RunConfig
from rl.config.vllm_arguments import with_users_arguments
from rl.errors import RunError
from rl.generation.engine import Sampled
from rl.models.architecture import OUTPUT
from rl.models.fused_layout import fused_shards
from rl.models.setup import ModelSetup
from rl.models.storage import check_layout
from rl.models.weights import Weights, WeightsMemo
from rl.types import FinishReason, Request

# Of a GPU's memory: for the KV cache where the GPU is shared, for everything where it is not.
SHARED_CACHE_FRACTION = 0.1
DEDICATED_FRACTION = 0.8
# In one pass. vLLM's own default for a bare engine is 2,048, which leaves a large GPU idle.
PREFILL_TOKENS = 16384


class VllmEngine:
    """Needs the replica's default process group, and `VLLM_ENABLE_V1_MULTIPROCESSING=0`."""

    def __init__(
        self, settings: GeneratorConfig, run: RunConfig, setup: ModelSetup, shares_gpu: bool
    ) -> None:
        self._setup, self._tp = setup, settings.tp
        ours: dict[str, Any] = dict(
            model=str(setup.architecture.folder),
            skip_tokenizer_init=True,
            dtype="bfloat16",
            seed=run.seed,
            max_model_len=setup.context_length,
            max_num_seqs=settings.max_sequences,
            max_num_batched_tokens=max(PREFILL_TOKENS, settings.max_sequences),
            tensor_parallel_size=settings.tp,
            distributed_executor_backend="external_launcher",
            # vLLM's own all-reduce needs a GPU for each rank.
            disable_custom_all_reduce=settings.most_on_one_gpu > 1,
            enable_prefix_caching=True,
            scheduler_cls="rl.generation.vllm_scheduler.BurstScheduler",
            # The other back ends rearrange the experts' weights, which a sync writes in place.
            moe_backend="triton",
            # The logprobs after temperature, top-k and top-p, and none of the model's defaults.
            logprobs_mode="processed_logprobs",
            generation_config="vllm",
            enforce_eager=not settings.cuda_graphs,
            compilation_config={"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"},
            disable_log_stats=True,
            **_memory_arguments(settings, shares_gpu),
            **_bitwise_arguments(run.bitwise),
        )
        arguments = with_users_arguments(ours, settings.engine_arguments, EngineArgs)
        self._engine = LLMEngine.from_engine_args(EngineArgs(**arguments))
        self.model: Any = self._engine.apply_model(lambda model: model)[0]
        self._holders = [module for module in self.model.modules() if module._parameters]
        self._memo = WeightsMemo(self._describe_weights)
        self._core, self._numbers = self._engine.engine_core, itertools.count()
        _shorten_repeats(self._core.engine_core.model_executor.driver_worker, run.bitwise)
        self._replies: dict[str, tuple[Request, list[int], list[float]]] = {}
        """Requests, with tokens and logprobs so far, by the name that vLLM knows."""
        self._salt = self._last_steps_salt = 0
        """vLLM shares a prefix only between requests of one salt."""
        if setup.architecture.general:
            check_layout(setup.architecture, self.weights().shards)

    def submit(self, request: Request) -> None:
        sampling = SamplingParams(
            temperature=request.temperature,
            top_p=request.truncation.top_p,
            top_k=request.truncation.top_k,
            max_tokens=request.max_new_tokens,
            seed=request.seed,
            stop_token_ids=list(self._setup.stop_tokens),
            logprobs=0,
            detokenize=False,
            skip_clone=True,
        )
        prompt = {"type": "token", "prompt_token_ids": request.prompt}
        if self._salt:
            prompt["cache_salt"] = str(self._salt)
        # An aborted id may come back while vLLM still has a step of it under way.
        name = str(next(self._numbers))
        self._core.add_request(
            self._engine.input_processor.process_inputs(
                name, prompt, sampling, supported_tasks=self._engine.get_supported_tasks()
            )
        )
        self._replies[name] = request, [], []

    def step(self) -> list[Sampled]:
        """Reads the core's outputs itself. Decoding is bound by the host's CPU, and vLLM's own
        reader builds several objects for each token."""
        finished, self._last_steps_salt = [], self._salt
        for output in self._core.get_output().outputs:
            if (reply := self._replies.get(output.request_id)) is None:
                continue
            request, tokens, logprobs = reply
            if output.new_token_ids:
                tokens += output.new_token_ids
                # The sampled token comes first among each position's logprobs.
                logprobs += output.new_logprobs.logprobs[:, 0].tolist()
            if output.finish_reason is not None:
                del self._replies[output.request_id]
                reason = _reason(str(output.finish_reason))
                finished.append(Sampled(request.id, tokens, logprobs, reason))
        return finished

    def abort(self, ids: Sequence[str]) -> None:
        unwanted = set(ids)
        names = [name for name, (request, _, _) in self._replies.items() if request.id in unwanted]
        self._core.abort_requests(names)
        for name in names:
            del self._replies[name]

    def lengths(self) -> dict[str, int]:
        # Tokens of steps that are launched and not yet read hold a place meanwhile.
        known = self._core.engine_core.scheduler.requests
        drawn = {
            request.id: len(tokens) + known[name].num_output_placeholders
            for name, (request, tokens, _) in self._replies.items()
        }
        return {id: length for id, length in drawn.items() if length}

    def settle(self) -> None:
        torch.cuda.synchronize()

    def weights(self) -> Weights:
        live = (weight for module in self._holders for weight in module._parameters.values())
        return self._memo.of(weight for weight in live if weight is not None)

    def _describe_weights(self) -> Weights:
        parameters = dict(self.model.named_parameters())
        architecture = self._setup.architecture
        shards = fused_shards(parameters, architecture, dist.get_rank(), self._tp)
        return Weights(shards, {} if OUTPUT in parameters else architecture.ties, self._setup.dtype)

    def drop_prefix_cache(self) -> None:
        if self._replies:
            return self._change_salt()
        # vLLM schedules a step ahead, and frees a finished request's blocks a step later.
        for _ in range(4):
            if self._engine.reset_prefix_cache():
                return
            self._core.get_output()
        raise RunError("vLLM would not drop its prefix cache, as requests still hold parts of it.")

    def _change_salt(self) -> None:
        """vLLM cannot empty a cache that replies hold parts of, so this hides it from new ones.

        A request that waits, or is still reading its prompt, starts again as a new one. One that
        was preempted keeps its salt, under which nothing is older than its first token."""
        self._salt += 1
        begun = self.lengths()
        again = [request for request, _, _ in self._replies.values() if request.id not in begun]
        self.abort([request.id for request in again])
        for request in again:
            self.submit(request)

    def has_cached_prefixes(self) -> bool:
        if self._last_steps_salt != self._salt:
            return False
        scheduler = self._core.engine_core.scheduler
        return len(scheduler.kv_cache_manager.block_pool.cached_block_hash_to_block) > 0


def _memory_arguments(settings: GeneratorConfig, shares_gpu: bool) -> dict[str, Any]:
    if settings.kv_cache_gib is None and not shares_gpu:
        return {"gpu_memory_utilization": DEDICATED_FRACTION}
    total = torch.cuda.mem_get_info()[1]
    share = total * SHARED_CACHE_FRACTION / settings.most_on_one_gpu
    size = int(settings.kv_cache_gib * 2**30 if settings.kv_cache_gib else share)
    # A given size skips the memory profile, which other processes would upset. vLLM still wants
    # its fraction of the GPU to be free at the start.
    return {"kv_cache_memory_bytes": size, "gpu_memory_utilization": min(size / total, 1.0)}


def _bitwise_arguments(bitwise: bool) -> dict[str, Any]:
    if not bitwise:
        return {}
    from rl.generation.bitwise.worker import engine_arguments

    return engine_arguments()


def _shorten_repeats(worker: Any, bitwise: bool) -> None:
    """vLLM has no argument for a runner's class. Experts get an older runner, and no bursts."""
    if worker.use_v2_model_runner:
        from rl.generation.vllm_runner import BurstRunner

        worker.model_runner.__class__, worker.model_runner.exact = BurstRunner, bitwise


def _reason(reason: str) -> FinishReason:
    if reason not in ("stop", "length"):
        raise RunError(f'vLLM ended a reply with the reason "{reason}".')
    return "stop" if reason == "stop" else "length"
