"""The `[tasks]` section."""

from dataclasses import dataclass
from typing import Literal

from rl.config.limits import at_least
from rl.errors import UsageError

PROBLEM_SLOT = "{problem}"


@dataclass(frozen=True)
class TasksConfig:
    """What the model is asked to do."""

    sources: tuple[str, ...] = ("level0",)
    """Built-in suites, problem files or folders of them."""
    levels: tuple[int, ...] = ()
    """Keep only these levels. Empty keeps all."""
    ids: tuple[str, ...] = ()
    """Keep only these problems. Empty keeps all."""
    problem: str | None = None
    """One problem, by id or file, instead of the three keys above."""
    untaught: tuple[str, ...] = ()
    """Families of operators and layouts that no worked solution shows, but that RL trains on."""
    unseen: tuple[str, ...] = ()
    """Families that neither worked solutions nor RL show. Only an evaluation has them."""
    even_groups: bool = False
    """In RL and `[eval]`, keep only as many problems of taught families as of `untaught` ones."""
    system_prompt: str | None = None
    """Replaces the built-in system prompt. An empty one leaves it to the chat template."""
    template: str | None = None
    """Replaces the built-in request. {problem} stands for the problem, {rules} for its rules."""
    example: bool = False
    """Open the request with a solved problem: for a generated one, of the layout that it needs."""
    card: Literal["H100", "H200", "A100", "L40S"] | None = None
    """The GPU that the prompt names, and that worked solutions are for. Unset: any of them."""
    timed_kernels: tuple[str, ...] = ()
    """Earlier runs, or files of episodes, whose kernels a prompt shows with their times."""
    timed_kernels_shown: int = 2
    """How many of those a prompt shows, spread from the slowest to the fastest."""
    factory: str | None = None
    """Your own tasks instead of kernels: "module:function" or "file.py:function"."""

    def __post_init__(self) -> None:
        at_least("tasks.timed_kernels_shown", self.timed_kernels_shown, 1)
        if self.template is not None and PROBLEM_SLOT not in self.template:
            raise UsageError(f"tasks.template has no {PROBLEM_SLOT}, so no problem would be shown.")
        if not self.sources and self.factory is None:
            raise UsageError("tasks.sources is empty. Name a suite, a file or a folder.")
