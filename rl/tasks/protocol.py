"""All that the loop knows of a task."""

from typing import Protocol, runtime_checkable

from rl.digests import DataDigests
from rl.errors import UsageError
from rl.tasks.plugins import explain
from rl.types import Message, Reply, Verdict


@runtime_checkable
class Task(Protocol):
    """A prompt, and a way to score replies to it. `tasks.factory` returns these.

    The factory is called twice, for the prompts and in the Scorer, so a task need not pickle.
    One may also have an integer `level`, for the curriculum and for evaluation, and a `family`."""

    @property
    def id(self) -> str:
        """Unique within a run."""

    def prompt(self) -> list[Message]: ...

    def score(self, reply: Reply) -> Verdict | float:
        """Runs in the Scorer, on several threads at once. A bare number is the reward, and
        counts as correct if it is 1 or more."""


def prompt_of(task: Task) -> list[Message]:
    try:
        messages = task.prompt()
    except Exception as error:  # A user's task may raise anything.
        raise UsageError(f'the prompt of "{task.id}" failed: {explain(error)}') from None
    well_formed = isinstance(messages, list) and all(
        isinstance(message, dict)
        and isinstance(message.get("role"), str)
        and isinstance(message.get("content"), str)
        for message in messages
    )
    if not messages or not well_formed:
        raise UsageError(
            f'the prompt of "{task.id}" must be a list of messages with text "role" and "content".'
        )
    return messages


def prompt_digest(task: Task) -> str:
    return DataDigests().of(prompt_of(task))


def level_of(task: Task) -> int:
    return int(getattr(task, "level", 0))


def family_of(task: Task) -> str:
    """Tasks of one family are too alike to count as independent."""
    return str(getattr(task, "family", task.id))
