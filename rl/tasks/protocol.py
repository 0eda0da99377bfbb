"""All that the loop knows of a task."""

from typing import Protocol, runtime_checkable

from rl.types import Message, Reply, Verdict


@runtime_checkable
class Task(Protocol):
    """Tasks are built twice from the config: for their prompts, and in the Scorer.
    One may also have an integer `level`, for the curriculum and for evaluation, and a `family`."""

    @property
    def id(self) -> str:
        """Unique within a run."""

    def prompt(self) -> list[Message]: ...

    def score(self, reply: Reply) -> Verdict | float:
        """Runs in the Scorer, on several threads at once. A bare number is the reward, and
        counts as correct if it is 1 or more."""


def level_of(task: Task) -> int:
    return int(getattr(task, "level", 0))


def family_of(task: Task) -> str:
    """Tasks of one family are too alike to count as independent."""
    return str(getattr(task, "family", task.id))
