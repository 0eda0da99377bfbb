"""Lessons, and the chat files that hold them, in the format of transformers' chat templates."""

import difflib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from rl.data_rows import read_rows
from rl.errors import UsageError
from rl.models.template import Chat
from rl.reasoning import REASONING_FIELDS
from rl.tasks.flat import remarked_mark
from rl.tasks.protocol import Task, family_of
from rl.types import text_of

# What an assistant may say beside its content.
SAID_FIELDS = (*REASONING_FIELDS, "tool_calls", "function_call")
# The lists in a row that a template is given beside the messages.
ROW_LISTS = ("tools", "documents")
_ROW_OPTIONS = "chat_template_kwargs"
_ROLES = ("system", "user", "assistant", "tool")
_OTHER_NAMES = {"human": "user"} | dict.fromkeys(("gpt", "bot", "ai", "model"), "assistant")
# With these, a row's options would steer transformers and not the template.
_RESERVED = ("tokenize", "add_generation_prompt", "continue_final_message", "chat_template")


@dataclass(frozen=True)
class Lesson:
    prompt: Chat
    reply: str
    """The text of the message that is taught."""
    origin: str
    family: str | None = None
    """Of its task, where that is known."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """That message as a file gave it: with reasoning, calls of tools, parts."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """For the chat template: `tools`, say."""

    @classmethod
    def of(cls, task: Task, reply: str, origin: str) -> "Lesson":
        return cls(task.prompt(), reply, origin, family_of(task))

    @property
    def message(self) -> dict[str, Any]:
        return {"role": "assistant", "content": self.reply, **self.fields}

    @property
    def marks(self) -> list[str]:
        """Those of its task that the prompt does not show."""
        return [*filter(None, (self.family, remarked_mark(self.reply)))]

    @property
    def opening(self) -> str:
        """All that was said before the assistant's first message."""
        said = takewhile(lambda message: message["role"] != "assistant", self.prompt)
        return "\n".join(map(text_of, said))

    def as_chat(self) -> dict[str, Any]:
        """A row that teaches this reply, and none of the earlier ones."""
        earlier = [
            {**message, "weight": 0} if message["role"] == "assistant" else message
            for message in self.prompt
        ]
        options = {_ROW_OPTIONS: self.options} if self.options else {}
        return {"messages": [*earlier, self.message], **options}


def read_chats(file: Path) -> Iterator[Lesson]:
    """Each of the assistant's messages, but for those of weight 0, after all that came before."""
    for origin, row in read_rows(file):
        try:
            yield from _lessons(
                _unpadded(row) if file.suffix.lower() == ".parquet" else row, origin
            )
        except UsageError as fault:
            raise UsageError(f"{origin}: {fault}") from None


def _lessons(row: Any, origin: str) -> Iterator[Lesson]:
    messages = row.get("messages") if isinstance(row, dict) else None
    if not isinstance(messages, list):
        raise UsageError('there is no list "messages".')
    chat = [_checked(message, number) for number, message in enumerate(messages, start=1)]
    replies = [index for index, message in enumerate(chat) if message["role"] == "assistant"]
    if not replies or replies[0] == 0:
        raise UsageError("there must be a prompt, and then a message of the assistant.")
    options = _options(row)
    for index in replies:
        if messages[index].get("weight") == 0:
            continue
        reply = chat[index]
        if not (text_of(reply).strip() or reply.get("tool_calls") or reply.get("function_call")):
            raise UsageError(f"message {index + 1} is an empty reply.")
        yield Lesson(chat[:index], text_of(reply), origin, None, reply, options)


def _checked(message: Any, number: int) -> dict[str, Any]:
    if not isinstance(message, dict) or not isinstance(role := message.get("role"), str):
        raise UsageError(f'message {number} has no text "role".')
    # Any role may be one that the template knows, but a misspelt one would silently not be learnt.
    near = difflib.get_close_matches(role[:40].lower(), _ROLES, n=1, cutoff=0.85)
    if (meant := _OTHER_NAMES.get(role.lower(), near[0] if near else role)) != role:
        raise UsageError(f'message {number} has the role "{role[:40]}". Use "{meant}".')
    content = message.get("content")
    if isinstance(content, list):
        if not all(
            isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
        ):
            raise UsageError(
                f'message {number} has a part with no "text". Only text can be learnt.'
            )
    elif not isinstance(content, str) and (
        content is not None or not any(map(message.get, SAID_FIELDS))
    ):
        raise UsageError(f'message {number} has no text "content".')
    if message.get("weight") not in (None, 0, 1):
        raise UsageError(f'the "weight" of message {number} must be 0 or 1.')
    # Exports fill in absent fields, and some templates ask only whether a key is there.
    rest = {key: value for key, value in message.items() if value not in (None, [])}
    rest.pop("weight", None)
    return {"role": role, "content": content} | rest


def _options(row: Mapping[str, Any]) -> dict[str, Any]:
    options = _part(row, _ROW_OPTIONS, dict)
    if reserved := [key for key in _RESERVED if key in options]:
        raise UsageError(f'"{_ROW_OPTIONS}" may not set "{reserved[0]}". Remove it.')
    return options | {key: value for key in ROW_LISTS if (value := _part(row, key, list))}


def _part(row: Mapping[str, Any], key: str, kind: type) -> Any:
    """Data sets keep such a column as JSON text, since its shape differs from row to row."""
    value = row.get(key) or kind()
    try:
        value = json.loads(value) or kind() if isinstance(value, str) else value
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, kind):
        raise UsageError(f'"{key}" must be a JSON {"list" if kind is list else "object"}.')
    return value


def _unpadded(value: Any) -> Any:
    """Parquet gives each object the keys of all the others in its column, as nulls."""
    if isinstance(value, dict):
        return {key: _unpadded(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_unpadded(each) for each in value]
    if isinstance(value, bytes):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)  # A date, say.
