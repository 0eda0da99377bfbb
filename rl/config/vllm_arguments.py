"""The arguments that `generator.vllm_arguments` hands to vLLM, and those that it may not."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from rl.errors import UsageError, did_you_mean

KEY = "generator.vllm_arguments"
_SWITCHES: tuple[Any, ...] = (bool, bool | None)
_WORDS = {"true": True, "false": False, "none": None}

# Patterns of names in vLLM's `EngineArgs`, by the reason why they are ours to set.
_REFUSED = {
    "Use model.name": "model model_weights hf_config_path *revision download_dir hf_token",
    "Use run.seed": "seed",
    "Use model.context_length": "max_model_len",
    "Use generator.max_sequences": "max_num_seqs",
    "Use generator.cuda_graphs": "enforce_eager",
    "Use generator.kv_cache_gib, which the check of memory counts": (
        "gpu_memory_utilization kv_cache_memory_bytes num_gpu_blocks_override"
    ),
    "Use generator.tp, generator.replicas and generator.gpus": (
        "*_parallel_size data_parallel_* distributed_executor_backend device_ids nnodes node_rank "
        "master_*"
    ),
    "Prompts and replies travel as token ids": "tokenizer* skip_tokenizer_init",
    "The Trainer could not repeat the distribution that replies are sampled from": (
        "logprobs_mode *generation_config logits_processors hf_overrides disable_sliding_window "
        "speculative_config spec_* diffusion_config runner convert"
    ),
    "A sync writes the Trainer's weights into vLLM's own, which must keep their form and place": (
        "dtype quantization* load_format model_impl model_class_overrides worker_cls enable_lora "
        "enable_expert_parallel enable_eplb enable_elastic_ep cpu_offload_* offload_* "
        "enable_sleep_mode enable_cumem_allocator weight_transfer_config moe_backend"
    ),
    "A sync could not drop the prefixes that older weights have left there": (
        "kv_transfer_config kv_offloading_* scheduler_cls"
    ),
    "Only the model as written, with or without generator.cuda_graphs, is checked against the "
    "Trainer": "compilation_config optimization_level",
}
_REFUSED_IN_BITWISE_MODE = {
    "run.bitwise chooses vLLM's kernels itself": (
        "attention_* override_attention_dtype disable_cascade_attn kv_cache_dtype* kernel_config "
        "ir_op_priority linear_backend"
    )
}


def parse_arguments(settings: Sequence[str]) -> dict[str, Any]:
    """Each is "name=value". A value that is not JSON is a string."""
    arguments = {}
    for setting in settings:
        name, _, value = (part.strip() for part in setting.partition("="))
        name = name.removeprefix("--").replace("-", "_")
        if not name.isidentifier() or not value:
            raise UsageError(
                f'{KEY} has {json.dumps(setting):.80}. Write each as "name=value", '
                'such as "attention_backend=FLASH_ATTN".'
            )
        if name in arguments:
            raise UsageError(f"{KEY} sets {name} twice. Keep one.")
        arguments[name] = _parse_value(name, value)
    _refuse(arguments, _REFUSED)
    return arguments


def check_for_bitwise_mode(arguments: Mapping[str, Any]) -> None:
    _refuse(arguments, _REFUSED_IN_BITWISE_MODE)


def with_users_arguments(
    ours: Mapping[str, Any], users: Mapping[str, Any], engine_args: Any
) -> dict[str, Any]:
    """`engine_args` is vLLM's dataclass, which checks neither names nor types helpfully."""
    kinds: dict[str, Any] = {each.name: each.type for each in dataclasses.fields(engine_args)}
    for name, value in users.items():
        if name not in kinds:
            raise UsageError(f"{KEY}: vLLM has no argument {name}.{did_you_mean(name, kinds)}")
        if kinds[name] in _SWITCHES and not isinstance(value, kinds[name]):
            raise UsageError(f"{KEY}: {name} must be true or false.")
    return {**ours, **users}


def _parse_value(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if text[0] in "[{":
            raise UsageError(f"{KEY}: the value of {name} is not valid JSON.") from None
        return _WORDS.get(text.lower(), text)


def _refuse(arguments: Mapping[str, Any], reasons: Mapping[str, str]) -> None:
    for name in arguments:
        for reason, patterns in reasons.items():
            if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
                raise UsageError(f"{KEY} cannot set {name}. {reason}.")
