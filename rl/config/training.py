"""The `[trainer]`, `[reference]` and `[loss]` sections."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from rl.config.limits import above, at_least, between
from rl.errors import UsageError, did_you_mean


@dataclass(frozen=True)
class Layout:
    """How a model is spread over ranks."""

    section: ClassVar[str]

    dp_shard: int = 1
    """Ranks that FSDP shards the weights over."""
    dp_replicate: int = 1
    """Copies of those shards (HSDP)."""
    tp: int = 1
    """Tensor-parallel ranks."""
    ep: int = 1
    """Expert-parallel ranks, out of `dp_shard`: each computes its own part of a layer's experts."""
    gpus: tuple[int, ...] = ()
    """One GPU for each rank. Empty: `run.placement` decides."""
    microbatch_tokens: int = 8192
    """Tokens in one forward pass. It sets memory and speed, and never changes the result."""

    def __post_init__(self) -> None:
        for key in ("dp_shard", "dp_replicate", "tp", "ep", "microbatch_tokens"):
            at_least(f"{self.section}.{key}", getattr(self, key), 1)
        if self.dp_shard % self.ep:
            raise UsageError(
                f"{self.section}.ep = {self.ep} does not divide {self.section}.dp_shard = "
                f"{self.dp_shard}, whose ranks it uses. Make that a multiple of {self.ep}."
            )

    @property
    def ranks(self) -> int:
        return self.dp_replicate * self.dp_shard * self.tp


@dataclass(frozen=True)
class ReferenceConfig(Layout):
    """The frozen starting model. It is not started when the KL weight is 0."""

    section = "reference"


@dataclass(frozen=True)
class TrainerConfig(Layout):
    """The model that learns, and its optimiser (AdamW)."""

    section = "trainer"

    learning_rate: float | None = None
    """The peak learning rate. By default 1e-6, and with LoRA 1e-5."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How the rate falls after the warm-up."""
    warmup_steps: int = 0
    """Steps over which the rate rises to its peak."""
    final_rate_fraction: float = 0.1
    """The last step's share of the peak rate, under a falling schedule."""
    betas: tuple[float, float] = (0.9, 0.99)
    """AdamW's decay rates."""
    weight_decay: float = 0.0
    """AdamW's weight decay."""
    max_grad_norm: float = 1.0
    """Gradients are clipped to this norm."""
    updates_per_batch: int = 1
    """Optimiser updates on each batch. The ratio's clip acts from the second on."""
    activation_checkpointing: bool = False
    """Recompute each block in the backward pass: less memory, a third more work."""
    compile: bool = False
    """Fused kernels that are faster and hold less, in the ReferenceModel too."""
    lora_rank: int = 0
    """Train adapters of this rank instead of the weights. 0 trains the weights."""
    lora_alpha: float = 32.0
    """Adapters are scaled by this over their rank."""

    def __post_init__(self) -> None:
        super().__post_init__()
        above("trainer.learning_rate", self.peak_rate, 0)
        at_least("trainer.warmup_steps", self.warmup_steps, 0)
        between("trainer.final_rate_fraction", self.final_rate_fraction, 0, 1)
        if not all(0 <= beta < 1 for beta in self.betas):
            raise UsageError(f"trainer.betas = {list(self.betas)} must be 0 or more and below 1.")
        at_least("trainer.weight_decay", self.weight_decay, 0)
        above("trainer.max_grad_norm", self.max_grad_norm, 0)
        at_least("trainer.updates_per_batch", self.updates_per_batch, 1)
        at_least("trainer.lora_rank", self.lora_rank, 0)
        above("trainer.lora_alpha", self.lora_alpha, 0)

    @property
    def peak_rate(self) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        # Rounding the merged weights to bf16 would lose half of what adapters learn at 1e-6.
        return 1e-5 if self.lora_rank else 1e-6


# Each loss's default clips, below and above, and KL weight. All but CISPO's cap are its paper's.
_DEFAULTS = {
    "grpo": (0.2, 0.2, 0.04),
    "dapo": (0.2, 0.28, 0.0),
    "dr_grpo": (0.2, 0.2, 0.0),
    "gspo": (3e-4, 4e-4, 0.0),
    "cispo": (1.0, 4.0, 0.0),
}
_OWN_DEFAULTS = (0.2, 0.2, 0.0)


@dataclass(frozen=True)
class LossConfig:
    """The objective."""

    name: str = "grpo"
    """grpo, dapo, dr_grpo, gspo, cispo, or a subclass of PolicyLoss as "file.py:Class"."""
    advantages: str | None = None
    """A "file.py:function" from a group's episodes to the advantage of each of their turns."""
    kl_weight: float | None = None
    """The weight of the KL term. By default 0.04 for grpo, else 0."""
    clip_low: float | None = None
    """The ratio is clipped at 1 minus this. The default depends on the loss."""
    clip_high: float | None = None
    """The ratio is clipped at 1 plus this. The default depends on the loss."""
    importance_cap: float = 2.0
    """The cap on the weights that correct for the Generator's arithmetic. 0 turns them off."""

    def __post_init__(self) -> None:
        if self.name not in _DEFAULTS and not self.is_own:
            ours = ", ".join(f'"{name}"' for name in _DEFAULTS)
            raise UsageError(
                f'loss.name = "{self.name}" must be one of {ours}, or your own as '
                f'"file.py:Class".{did_you_mean(self.name, _DEFAULTS)}'
            )
        at_least("loss.kl_weight", self.kl, 0)
        between("loss.clip_low", self.lower_clip, 0, 1)
        at_least("loss.clip_high", self.upper_clip, 0)
        if self.importance_cap != 0:
            at_least("loss.importance_cap", self.importance_cap, 1)

    @property
    def is_own(self) -> bool:
        return ":" in self.name

    @property
    def plugins(self) -> dict[str, str]:
        """The user's code, by the key that names it."""
        named = {"loss.name": self.is_own and self.name, "loss.advantages": self.advantages}
        return {key: path for key, path in named.items() if path}

    @property
    def _defaults(self) -> tuple[float, float, float]:
        return _DEFAULTS.get(self.name, _OWN_DEFAULTS)

    @property
    def lower_clip(self) -> float:
        return self._defaults[0] if self.clip_low is None else self.clip_low

    @property
    def upper_clip(self) -> float:
        return self._defaults[1] if self.clip_high is None else self.clip_high

    @property
    def kl(self) -> float:
        return self._defaults[2] if self.kl_weight is None else self.kl_weight
