"""The `[run]`, `[model]`, `[checkpoint]` and `[logging]` sections."""

from dataclasses import dataclass
from typing import Literal

from rl.config.limits import above, at_least, between
from rl.errors import UsageError


@dataclass(frozen=True)
class RunConfig:
    """The run as a whole."""

    output_dir: str = "runs/default"
    """The run's folder. The same config on the same folder resumes; nothing is overwritten."""
    steps: int | None = None
    """The run's length in steps. Set this or `epochs`."""
    epochs: float | None = None
    """The run's length in passes over the tasks. One pass if neither is set."""
    seed: int = 0
    """Task order, sampling and the Scorer's inputs all derive from it."""
    prompts_per_step: int = 8
    """Tasks in each step."""
    samples_per_prompt: int = 8
    """Replies to each task. They form the group that advantages are relative to."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto uses the GPUs if there are any."""
    placement: Literal["shared", "dedicated"] = "shared"
    """For roles that list no `gpus`: all start at GPU 0, or each gets GPUs of its own."""
    bitwise: bool = False
    """Make the Trainer's logprobs equal vLLM's to the bit, at a cost in speed."""
    verify_logprob_identity: bool = False
    """Stop unless the Trainer's logprobs equal the Generator's exactly. Needs `bitwise`."""
    max_logprob_gap: float | None = None
    """Stop when Generator and Trainer logprobs differ by more on average. By default 0.1; on a
    CPU 1e-4, or 0.01 with top_p."""
    call_timeout: float = 1800.0
    """Seconds after which an actor that has not answered counts as lost, and is started again."""
    max_restarts: int = 5
    """How often each role may be started again before the run has finished a new step."""
    restart_pause: float = 3.0
    """Seconds before a role's second restart in a row. Later ones wait 3, 7, 15 times as long."""
    stop_timeout: float = 60.0
    """Seconds that saving may take after Ctrl-C or SIGTERM."""
    max_skipped_steps: int = 5
    """Stop after this many steps in a row whose loss or gradient was not finite."""

    def __post_init__(self) -> None:
        if not self.output_dir.strip():
            raise UsageError("run.output_dir is empty. Name a folder.")
        if self.steps is not None and self.epochs is not None:
            raise UsageError("run.steps and run.epochs are both set. Keep one.")
        if self.steps is not None:
            at_least("run.steps", self.steps, 1)
        if self.epochs is not None:
            above("run.epochs", self.epochs, 0)
        at_least("run.seed", self.seed, 0)
        at_least("run.prompts_per_step", self.prompts_per_step, 1)
        if self.samples_per_prompt < 2:
            raise UsageError(
                f"run.samples_per_prompt = {self.samples_per_prompt} leaves a reply nothing to be "
                "compared with, so every advantage would be 0. Use 2 or more."
            )
        if self.verify_logprob_identity and not self.bitwise:
            raise UsageError("run.verify_logprob_identity needs run.bitwise = true.")
        if self.max_logprob_gap is not None:
            above("run.max_logprob_gap", self.max_logprob_gap, 0)
        above("run.call_timeout", self.call_timeout, 0)
        at_least("run.max_restarts", self.max_restarts, 0)
        between("run.restart_pause", self.restart_pause, 0, 300)
        between("run.stop_timeout", self.stop_timeout, 0, 86400)
        at_least("run.max_skipped_steps", self.max_skipped_steps, 1)


@dataclass(frozen=True)
class ModelConfig:
    """The model to train."""

    name: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A hub id or a folder: a dense causal model of transformers, or Qwen3-MoE."""
    context_length: int | None = None
    """The most tokens in a prompt and its reply together. By default, the model's own limit."""
    thinking: bool | None = None
    """The chat template's `enable_thinking` (Qwen3). By default the template decides."""

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise UsageError("model.name is empty. Give a hub id or a folder.")
        if self.context_length is not None:
            at_least("model.context_length", self.context_length, 2)


@dataclass(frozen=True)
class CheckpointConfig:
    """What a resume starts from."""

    every: int = 50
    """Steps between checkpoints. 0 writes none."""
    keep: int = 2
    """How many of the newest checkpoints are kept."""

    def __post_init__(self) -> None:
        at_least("checkpoint.every", self.every, 0)
        at_least("checkpoint.keep", self.keep, 1)


@dataclass(frozen=True)
class LoggingConfig:
    """What is shown while training."""

    warn_after_flat_steps: int = 5
    """Warn after this many steps in a row with equal rewards, or with no correct kernel."""
    timeline: bool = False
    """Draw every call to an actor in logs/timeline-N.json, for ui.perfetto.dev."""
    tensorboard: bool = False
    """Also write the metrics for TensorBoard, into the run's folder."""
    wandb_project: str | None = None
    """Also send the metrics to this project of Weights & Biases."""

    def __post_init__(self) -> None:
        at_least("logging.warn_after_flat_steps", self.warn_after_flat_steps, 1)
