"""Reads the replies to learn from: chat files, and the verified episodes of earlier runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from rl.config.files import load_config
from rl.data_rows import read_rows
from rl.errors import UsageError
from rl.paths import user_path
from rl.reporting.run_folder import EPISODES
from rl.tasks.loading import load_tasks
from rl.tasks.protocol import Task, family_of
from rl.types import Message

# Chat templates drop a message of any other role, or take it for the user's.
_ROLES = ("system", "user", "assistant", "tool")


@dataclass(frozen=True)
class Lesson:
    prompt: list[Message]
    reply: str
    origin: str
    family: str | None = None
    """Of its task, where that is known."""

    @classmethod
    def of(cls, task: Task, reply: str, origin: str) -> "Lesson":
        return cls(task.prompt(), reply, origin, family_of(task))

    @property
    def opening(self) -> str:
        """All that was said before the assistant's first message."""
        said = takewhile(lambda message: message["role"] != "assistant", self.prompt)
        return "\n".join(message["content"] for message in said)

    def as_chat(self) -> dict[str, Any]:
        """A row that teaches this reply, and none of the earlier ones."""
        earlier = [
            {**message, "weight": 0} if message["role"] == "assistant" else message
            for message in self.prompt
        ]
        return {"messages": [*earlier, {"role": "assistant", "content": self.reply}]}


def read_lessons(source: str) -> list[Lesson]:
    path = user_path(source)
    if (path / EPISODES).is_file():
        lessons, lack = list(_from_run(path)), "has no correct reply"
    elif path.is_file():
        lessons, lack = (
            [each for origin, row in read_rows(path) for each in _from_chat(row, origin)],
            "is empty",
        )
    else:
        raise UsageError(f'sft.data: "{source}" is neither a file nor the folder of a run.')
    if not lessons:
        raise UsageError(f"{path} {lack}.")
    return lessons


def _from_chat(row: Any, origin: str) -> Iterator[Lesson]:
    """Each of the assistant's messages, but for those of weight 0, after all that came before."""
    messages = row.get("messages") if isinstance(row, dict) else None
    if not isinstance(messages, list):
        raise UsageError(f'{origin}: there is no list "messages".')
    chat: list[Message] = []
    for number, message in enumerate(messages, start=1):
        for key in ("role", "content"):
            if not isinstance(message, dict) or not isinstance(message.get(key), str):
                raise UsageError(f'{origin}: message {number} has no text "{key}".')
        if message["role"] not in _ROLES:
            raise UsageError(
                f'{origin}: message {number} has the role "{message["role"][:40]}". '
                f"Use one of: {', '.join(_ROLES)}."
            )
        chat.append({"role": message["role"], "content": message["content"]})
    replies = [index for index, message in enumerate(chat) if message["role"] == "assistant"]
    if not replies or replies[0] == 0:
        raise UsageError(f"{origin}: there must be a prompt, and then a message of the assistant.")
    for index in replies:
        if messages[index].get("weight") == 0:
            continue
        if not chat[index]["content"].strip():
            raise UsageError(f"{origin}: message {index + 1} is an empty reply.")
        yield Lesson(chat[:index], chat[index]["content"], origin)


def _from_run(folder: Path) -> Iterator[Lesson]:
    """Each distinct correct reply, as an answer to its task's first prompt."""
    tasks, seen = load_tasks(load_config(folder / "config.toml")), set()
    for origin, episode in read_rows(folder / EPISODES):
        try:
            task = tasks[episode["task"]]
            correct = [
                turn["completion"]
                for turn in episode["turns"]
                if turn["verdict"]["status"] == "correct" and turn["finish_reason"] == "stop"
            ]
        except (KeyError, TypeError) as error:
            raise UsageError(f"{origin}: not an episode of this run's tasks ({error}).") from None
        for reply in correct:
            if (task.id, reply) not in seen:
                seen.add((task.id, reply))
                yield Lesson.of(task, reply, origin)
