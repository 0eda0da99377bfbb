"""The `[generator]` section."""

from dataclasses import dataclass
from typing import Any

from rl.config.limits import above, at_least
from rl.config.vllm_arguments import check_for_bitwise_mode, parse_arguments
from rl.errors import UsageError
from rl.types import WHOLE, Truncation

# vLLM samples at this temperature when asked for a lower one.
LOWEST_TEMPERATURE = 0.01


def check_truncation(section: str, truncation: Truncation) -> None:
    if not 0 < truncation.top_p <= 1:
        raise UsageError(
            f"{section}.top_p = {truncation.top_p} must be above 0 and at most 1, which keeps "
            "every token."
        )
    if truncation.top_k < 0:
        raise UsageError(
            f"{section}.top_k = {truncation.top_k} must be 0 or more. 0 keeps every token."
        )


@dataclass(frozen=True)
class GeneratorConfig:
    """How replies are sampled."""

    tp: int = 1
    """Tensor-parallel ranks in each replica."""
    replicas: int = 1
    """Copies of the engine that share the prompts."""
    gpus: tuple[int, ...] = ()
    """One GPU for each rank, replica by replica. Empty: `run.placement` decides."""
    temperature: float = 1.0
    """The sampling temperature. The Trainer's logprobs use it too."""
    top_p: float = 1.0
    """Sample from the fewest tokens that make up this share. The Trainer cuts likewise."""
    top_k: int = 0
    """Sample from this many of the likeliest tokens, before `top_p`. 0 keeps all."""
    max_new_tokens: int = 1024
    """The longest reply."""
    max_sequences: int = 256
    """The most replies that a replica writes at once."""
    kv_cache_gib: float | None = None
    """vLLM's KV cache for each rank. By default most of a GPU of its own; the ranks on a shared
    one divide 10% of it."""
    cuda_graphs: bool = True
    """Whether vLLM replays decoding from CUDA graphs."""
    vllm_arguments: tuple[str, ...] = ()
    """More of vLLM's engine arguments, each "name=value", as in "attention_backend=FLASH_ATTN"."""

    def __post_init__(self) -> None:
        at_least("generator.tp", self.tp, 1)
        at_least("generator.replicas", self.replicas, 1)
        at_least("generator.max_new_tokens", self.max_new_tokens, 1)
        at_least("generator.max_sequences", self.max_sequences, 1)
        if self.kv_cache_gib is not None:
            above("generator.kv_cache_gib", self.kv_cache_gib, 0)
        if not self.temperature >= LOWEST_TEMPERATURE:
            raise UsageError(
                f"generator.temperature = {self.temperature} makes every reply to a prompt the "
                f"same, which leaves nothing to learn from. Use {LOWEST_TEMPERATURE} or more."
            )
        parse_arguments(self.vllm_arguments)
        check_truncation("generator", self.truncation)
        if self.top_k == 1:
            raise UsageError(
                "generator.top_k = 1 makes every reply to a prompt the same, which leaves nothing "
                "to learn from. Use 2 or more, or eval.top_k = 1 to evaluate greedily."
            )

    def check_for_bitwise_mode(self) -> None:
        check_for_bitwise_mode(self.engine_arguments)
        if self.truncation != WHOLE:
            raise UsageError(
                "run.bitwise cannot match generator.top_p or generator.top_k, as vLLM cuts with "
                "another kernel in a small batch than in a large one. Leave them at 1 and 0."
            )

    @property
    def truncation(self) -> Truncation:
        return Truncation(self.top_p, self.top_k)

    @property
    def engine_arguments(self) -> dict[str, Any]:
        return parse_arguments(self.vllm_arguments)

    @property
    def most_on_one_gpu(self) -> int:
        return max(map(self.gpus.count, self.gpus), default=1)

    @property
    def ranks(self) -> int:
        return self.tp * self.replicas
