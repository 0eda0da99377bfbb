"""The `[scorer]` and `[reward]` sections."""

import math
from dataclasses import dataclass, fields
from typing import Literal

from rl.config.limits import at_least
from rl.errors import UsageError, did_you_mean

REWARD_PRESETS = ("default", "smooth", "no_compile_credit", "log_speedup")
BASELINES = {"eager": "eager PyTorch", "compiled": "torch.compile", "max_autotune": "max-autotune"}
# CUDA graphs would pay for copying inputs, and return the same memory from every call.
COMPILE_MODES = {"eager": None, "compiled": "default", "max_autotune": "max-autotune-no-cudagraphs"}
REWARD_BASELINES = BASELINES | {"best": "the fastest baseline"}
SPARES, PROCESS_BYTES = 8, 1.2e9
SHARED_PART = 1 / 16
"""Of a GPU that other roles use too: for the clean processes, and again for what groups keep."""


@dataclass(frozen=True)
class ScorerConfig:
    """How kernels are judged."""

    device: Literal["auto", "cpu"] = "auto"
    """ "cpu" verifies a run's kernels in Triton's interpreter and times none, even beside GPUs."""
    gpus: tuple[int, ...] = ()
    """The GPUs that verify and time kernels. Empty: `run.placement` decides."""
    timeout: float = 60.0
    """Seconds that one submission may take. Waiting for a GPU does not count."""
    kernel_timeout: float = 10.0
    """Seconds that one call of a compiled submission may hold a GPU."""
    compile_timeout: float | None = None
    """Seconds of `timeout` that compiling ahead of a GPU may take. A step waits for its slowest
    reply, and a tile that is far too large for its warps compiles for minutes."""
    build_timeout: float = 300.0
    """Seconds added for a submission that builds C++ with `load_inline`."""
    reference_timeout: float = 60.0
    """Seconds that studying a problem's reference may take, before it is called broken."""
    workers: int = 0
    """Submissions judged at once. 0: one for each CPU core, and more for each GPU. Without a GPU,
    never more than there are cores."""
    spares: int = 0
    """Clean processes kept on each GPU, 1.2 GB each. 0: eight, or on a shared GPU as many as fit
    into a sixteenth of it, from two to eight."""
    memory_gib: float = 8.0
    """Host memory that one submission may use. KernelBench's checks add the problem's weights."""
    max_characters: int = 500_000
    """The longest reply or file that is judged."""
    time_compiled: bool = True
    """Also time `torch.compile`, once for each problem, to report the speedup over it."""
    time_max_autotune: bool = False
    """Also time `torch.compile` with max-autotune, which takes minutes the first time."""
    checks: Literal["strict", "kernelbench"] = "strict"
    """ "kernelbench" judges by that suite's own rules, to compare with papers."""
    allow_unconfined: bool = False
    """Judge even without Landlock or seccomp, so that a kernel can reach your files and network.
    Only for a throwaway machine."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            limit = name.endswith(("timeout", "gib")) and value is not None
            if limit and not 0 < value < 1e6:
                raise UsageError(f"scorer.{name} = {value} must be above 0 and below a million.")
        at_least("scorer.workers", self.workers, 0)
        at_least("scorer.max_characters", self.max_characters, 1)
        at_least("scorer.spares", self.spares, 0)
        if self.device == "cpu" and self.gpus:
            raise UsageError('scorer.device = "cpu" leaves no use for scorer.gpus. Drop one.')
        _require_one_of("scorer.checks", self.checks, ("strict", "kernelbench"))

    def spares_on(self, gpu_bytes: float, shared: bool) -> int:
        fitting = int(SHARED_PART * gpu_bytes / PROCESS_BYTES) if shared else SPARES
        return self.spares or max(2, min(fitting, SPARES))


@dataclass(frozen=True)
class RewardConfig:
    """What a verdict is worth."""

    function: str | None = None
    """Your own reward, as "module:function" or "file.py:function". It replaces the task's."""
    preset: str | None = None
    """ "default", "smooth", "no_compile_credit" or "log_speedup". Unset: the problem's own, else
    "default"."""
    baseline: Literal["eager", "compiled", "max_autotune", "best"] = "eager"
    """What a speedup is measured against: eager PyTorch, `torch.compile`, its max-autotune, or the
    fastest of the three at each shape."""
    compiles: float = 0.1
    """Earned when a kernel of the reply's own was compiled and launched."""
    correct: float = 0.3
    """Earned on top when the result is right."""
    slower: float = -0.1
    """Added when a correct kernel is timed at a speedup of 1 or less."""
    faster: float = 0.3
    """Added when a correct kernel is timed at a speedup above 1."""
    per_doubling: float = 0.3
    """Added for each doubling of a speedup above 1, or in "log_speedup" above `least_speedup`."""
    doubling_cap: float = 0.6
    """The most that doublings can add. "log_speedup" has no cap."""
    per_speedup: float = 1.0
    """What the speedup is multiplied by in the preset "no_compile_credit"."""
    least_speedup: float = 0.015625
    """Where "log_speedup" starts to pay. A slower kernel earns what one of this speedup does."""

    def __post_init__(self) -> None:
        if self.preset is not None:
            _require_one_of("reward.preset", self.preset, REWARD_PRESETS)
        _require_one_of("reward.baseline", self.baseline, tuple(REWARD_BASELINES))
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, float) and not math.isfinite(value):
                raise UsageError(f"reward.{field.name} = {value} must be a finite number.")
        if self.preset == "log_speedup" and self.per_doubling <= 0:
            raise UsageError(
                f"reward.per_doubling = {self.per_doubling} must be above 0, or the preset "
                '"log_speedup" pays no more for a faster kernel.'
            )
        if not 0 < self.least_speedup <= 1:
            raise UsageError(
                f"reward.least_speedup = {self.least_speedup} must be above 0 and at most 1."
            )


def baselines_to_time(scorer: ScorerConfig, reward: RewardConfig) -> tuple[str, ...]:
    wanted = {"compiled": scorer.time_compiled, "max_autotune": scorer.time_max_autotune}
    return tuple(
        name for name in BASELINES if wanted.get(name, True) or reward.baseline in (name, "best")
    )


def _require_one_of(key: str, value: str, known: tuple[str, ...]) -> None:
    if value not in known:
        hint = did_you_mean(str(value), known) or f" Use one of: {', '.join(known)}."
        raise UsageError(f'{key} = "{value}" is not known.{hint}')
