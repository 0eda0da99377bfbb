"""The `[sft]` section."""

from dataclasses import dataclass
from typing import Literal

from rl.config.limits import above, at_least, between


@dataclass(frozen=True)
class SftConfig:
    """The supervised warm start of `rl sft`."""

    data: tuple[str, ...] = ()
    """Chat files (JSONL or Parquet) and folders of earlier runs."""
    worked_solutions: bool = False
    """Also learn the worked solutions of `[tasks]`: of generated problems, gemm and gptq."""
    schedules: int = 1
    """Worked solutions of each problem of gemm and gptq, each with a random valid schedule."""
    sources: tuple[str, ...] = ()
    """The sources of those problems. By default `tasks.sources`."""
    levels: tuple[int, ...] = ()
    """The levels of those problems. By default `tasks.levels`."""
    repairs: float = 0.0
    """The share of generated problems' solutions also taught as the repair of a buggy reply."""
    gpu_sample: int = 16
    """Worked solutions that a GPU verifies, at full size. The CPU verifies the rest."""
    output_dir: str = "runs/sft"
    """Where the model and its metrics go. It must be new, empty, or an unfinished warm start."""
    checkpoint_minutes: float = 5.0
    """The time between checkpoints. Ctrl-C and SIGTERM save one too."""
    epochs: int = 3
    """The most passes over the data."""
    batch_size: int = 32
    """Replies in a step."""
    microbatch_tokens: int | None = None
    """Tokens in one forward pass. By default `trainer.microbatch_tokens`."""
    learning_rate: float = 1e-4
    """The peak rate. The warm-up and the optimiser are those of `[trainer]`."""
    schedule: Literal["constant", "linear", "cosine"] | None = None
    """How the rate falls. By default as `trainer.schedule` says."""
    patience: int = 1
    """Epochs in a row that may fail to lower the validation loss, before training ends."""
    validation_share: float = 0.05
    """Prompts held out. Training ends when their loss stops falling; the best epoch is kept."""
    unrounded: bool = False
    """Save the model in float32 on a GPU too. RL then learns sooner, and needs a gentler start."""

    def __post_init__(self) -> None:
        at_least("sft.epochs", self.epochs, 1)
        at_least("sft.schedules", self.schedules, 1)
        at_least("sft.gpu_sample", self.gpu_sample, 0)
        at_least("sft.checkpoint_minutes", self.checkpoint_minutes, 0)
        at_least("sft.batch_size", self.batch_size, 1)
        if self.microbatch_tokens is not None:
            at_least("sft.microbatch_tokens", self.microbatch_tokens, 1)
        at_least("sft.patience", self.patience, 1)
        above("sft.learning_rate", self.learning_rate, 0)
        between("sft.repairs", self.repairs, 0, 1)
        between("sft.validation_share", self.validation_share, 0, 0.5)
