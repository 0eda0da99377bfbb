"""kernelsmith: reinforcement learning that teaches a language model to write GPU kernels.

    verdict = rl.score("softmax", source)
    model = rl.train("quickstart", run={"steps": 24})

Each name is imported at its first use, so `import rl` loads no torch.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Config",
    "Judge",
    "KernelReward",
    "KernelsmithError",
    "Problem",
    "ProblemError",
    "Reply",
    "RewardConfig",
    "RunError",
    "ScorerConfig",
    "ScorerFault",
    "Task",
    "UsageError",
    "Verdict",
    "evaluate",
    "find_problem",
    "load_config",
    "load_problems",
    "optimize",
    "score",
    "sft",
    "train",
    "worked_solution",
]

if TYPE_CHECKING:
    from rl.config.files import load_config
    from rl.config.root import Config
    from rl.config.scoring import RewardConfig, ScorerConfig
    from rl.errors import KernelsmithError, ProblemError, RunError, ScorerFault, UsageError
    from rl.jobs import evaluate, optimize, sft, train
    from rl.problem import Problem
    from rl.scoring.judge import Judge
    from rl.scoring.score import score
    from rl.tasks.catalog import find_problem, load_problems
    from rl.tasks.generated import worked_solution
    from rl.tasks.protocol import Task
    from rl.trl import KernelReward
    from rl.types import Reply, Verdict
else:  # Hidden from type checkers, which would take any misspelt name for one of these.
    _HOMES = {
        "rl.config.files": ["load_config"],
        "rl.config.root": ["Config"],
        "rl.config.scoring": ["RewardConfig", "ScorerConfig"],
        "rl.errors": ["KernelsmithError", "ProblemError", "RunError", "ScorerFault", "UsageError"],
        "rl.jobs": ["evaluate", "optimize", "sft", "train"],
        "rl.problem": ["Problem"],
        "rl.scoring.judge": ["Judge"],
        "rl.scoring.score": ["score"],
        "rl.tasks.catalog": ["find_problem", "load_problems"],
        "rl.tasks.generated": ["worked_solution"],
        "rl.tasks.protocol": ["Task"],
        "rl.trl": ["KernelReward"],
        "rl.types": ["Reply", "Verdict"],
    }

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(home), name)
        raise AttributeError(f"module 'rl' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
