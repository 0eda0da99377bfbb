"""The bytes that one rank of each role puts on its GPU."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from rl.config.generation import GeneratorConfig
from rl.config.scoring import PROCESS_BYTES, SHARED_PART, ScorerConfig
from rl.config.training import Layout, TrainerConfig
from rl.models.architecture import EMBEDDING, OUTPUT, Architecture

GIB = 2**30
# These mirror rl.generation.vllm_engine and rl.training.model, which a dry run cannot import.
SHARED_CACHE_FRACTION = 0.1
DEDICATED_FRACTION = 0.8
PREFILL_TOKENS = 16384
LOGITS_PER_CHUNK = 1 << 28

_BF16, _FP32 = 2, 4
_PROCESS = {"CUDA": 1.0 * GIB}
"""A context, its libraries' kernels and NCCL's buffers."""
_PROBLEM_TENSORS = 2 * GIB


@dataclass(frozen=True)
class Need:
    certain: Mapping[str, float] = field(default_factory=dict)
    """Counted from the model's shapes, and all held at once: no run can do with less."""
    likely: Mapping[str, float] = field(default_factory=dict)
    """An estimate of what the longest microbatch adds."""

    @property
    def least(self) -> float:
        return sum(self.certain.values())

    @property
    def peak(self) -> float:
        return self.least + sum(self.likely.values())


def parameters(model: Architecture) -> int:
    return sum(math.prod(shape) for shape in model.parameter_shapes().values())


def cache_per_token(model: Architecture, tp: int = 1) -> int:
    """A rank's keys and values. vLLM copies KV heads to the ranks that would have none."""
    return 2 * model.layers * max(model.kv_heads // tp, 1) * model.head_size * _BF16


def trainer_need(settings: TrainerConfig, model: Architecture, context: int) -> Need:
    own = parameters(model) / (settings.tp * settings.dp_shard)
    learnt = own
    certain = {"weights": own * _FP32}
    if settings.lora_rank:
        shapes = model.parameter_shapes()
        learnt = settings.lora_rank * sum(sum(shapes[name]) for name in model.adapted)
        certain = {"weights": own * _BF16 + learnt * _FP32, "merged copy": own * _FP32}
    certain |= {"gradients": learnt * _FP32, "AdamW": 2 * learnt * _FP32}

    tokens = max(settings.microbatch_tokens, context)
    in_block = block_activations(model, settings.tp)
    if settings.compile:  # It keeps neither the gate's SiLU nor its product.
        in_block -= 2 * model.ffn_width / settings.tp * _BF16
    kept = in_block * model.layers
    if settings.activation_checkpointing:
        kept = 2 * model.width * _BF16 * model.layers + in_block
    if settings.lora_rank:
        passing = _gathered(model, settings) * _BF16
    elif settings.ranks > 1 or model.general:
        # A gathered weight has a bf16 gradient beside it, which is then reduced in fp32.
        passing = _largest_layers(model, settings.ep) / settings.tp * (2 * _BF16 + _FP32)
    else:
        # Nothing is gathered. A pass keeps a bf16 copy of each weight, unless it recomputes it.
        recasts = settings.activation_checkpointing or settings.compile
        copied = _largest_layers(model) if recasts else own
        passing = (copied + _largest_layers(model)) * _BF16
    likely = {
        "activations": tokens * kept,
        "passing": passing + _logits(model, tokens) * 3 * _FP32,
    }
    return Need(certain, likely | _PROCESS)


def reference_need(settings: Layout, model: Architecture, context: int) -> Need:
    tokens = max(settings.microbatch_tokens, context)
    in_block = tokens * block_activations(model, settings.tp)
    in_logits = _logits(model, tokens) * (_BF16 + 2 * _FP32)
    return Need(
        {"weights": parameters(model) / (settings.tp * settings.dp_shard) * _BF16},
        {"passing": _gathered(model, settings) * _BF16 + max(in_block, in_logits)} | _PROCESS,
    )


def generator_need(
    settings: GeneratorConfig, model: Architecture, card: float, *, shares_gpu: bool, stages: bool
) -> Need:
    """`card` is the GPU's memory, of which vLLM's cache takes a share unless it is given a size."""
    weights = parameters(model) / settings.tp * _BF16
    in_step = PREFILL_TOKENS * (3 * model.ffn_width / settings.tp + 4 * model.width) * _BF16
    passing = in_step + settings.max_sequences * model.vocabulary * 4 * _FP32
    certain, likely = {"weights": weights}, {"passing": passing} | _PROCESS
    if settings.kv_cache_gib or shares_gpu:
        share = card / GIB * SHARED_CACHE_FRACTION / settings.most_on_one_gpu
        certain["KV cache"] = (settings.kv_cache_gib or share) * GIB
    else:
        # vLLM measures its own working memory and gives the cache the rest of its share. That
        # measure is not known here, so only what a far larger one would leave is certain.
        rest = max(card * DEDICATED_FRACTION - weights - passing, 0)
        certain["KV cache"] = max(rest - passing - 4 * GIB, 0)
        likely["KV cache"] = rest - certain["KV cache"]
    if stages:
        certain["staged weights"] = weights
    return Need(certain, likely)


def scorer_need(settings: ScorerConfig, card: float, *, shares_gpu: bool) -> Need:
    """Nothing is certain: it depends on the problems, and on the kernels that the model writes."""
    processes = 1 + settings.spares_on(card, shares_gpu)
    tensors = max(_PROBLEM_TENSORS, SHARED_PART * card * shares_gpu)
    return Need(likely={"processes": processes * PROCESS_BYTES, "tensors": tensors})


def block_activations(model: Architecture, tp: int) -> float:
    """The bytes that one block keeps of one token for the backward pass."""
    queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size
    # Attention keeps its inputs and its output. Keys and values count twice, as those of a shared
    # prompt are copied for each of its replies.
    attention = 2 * queries + 4 * keys + (queries + keys) * model.qk_norm
    # Two norms keep their input and output; the gate keeps both projections, SiLU and product.
    inner = 4 * model.ffn_width
    if model.expert_shapes:  # Each of a token's experts also keeps its input and its output.
        inner = model.experts_per_token * (4 * model.expert_width + 2 * model.width)
    kept = (4 * model.width + (attention + inner) / tp) * _BF16
    # transformers' norms also keep their input in fp32.
    return kept + 2 * model.width * _FP32 * model.general


def _gathered(model: Architecture, layout: Layout) -> float:
    """The parameters that FSDP has whole at once. One rank runs without it."""
    return _largest_layers(model, layout.ep) / layout.tp if layout.ranks > 1 else 0


def _largest_layers(model: Architecture, ep: int = 1) -> float:
    """The parameters of the embeddings and of two blocks, less other ranks' experts."""
    shapes = model.parameter_shapes()
    ends = sum(math.prod(shapes[name]) for name in (EMBEDDING, OUTPUT) if name in shapes)
    elsewhere = sum(map(math.prod, model.expert_shapes)) * (1 - 1 / ep)
    return ends + 2 * (parameters(model) - ends - elsewhere) / model.layers


def _logits(model: Architecture, tokens: int) -> int:
    return min(tokens * model.vocabulary, LOGITS_PER_CHUNK)
