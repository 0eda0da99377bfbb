"""The `[generator]` section."""

from dataclasses import dataclass

from rl.config.limits import above, at_least
from rl.errors import UsageError

# vLLM samples at this temperature when asked for a lower one.
LOWEST_TEMPERATURE = 0.01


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
    """Must stay 1: the loss assumes that every token could have been sampled."""
    top_k: int = 0
    """Must stay 0, for the same reason."""
    max_new_tokens: int = 1024
    """The longest reply."""
    max_sequences: int = 256
    """The most replies that a replica writes at once."""
    kv_cache_gib: float | None = None
    """vLLM's KV cache for each rank. By default most of a GPU of its own, 10% of a shared one."""
    cuda_graphs: bool = True
    """Whether vLLM replays decoding from CUDA graphs."""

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
        for key, value, neutral in (("top_p", self.top_p, 1.0), ("top_k", self.top_k, 0)):
            if value != neutral:
                raise UsageError(
                    f"generator.{key} = {value} cuts tokens out of the distribution, which the "
                    f"loss cannot account for. Use {neutral}, and lower the temperature instead."
                )

    @property
    def ranks(self) -> int:
        return self.tp * self.replicas
