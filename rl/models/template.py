"""A tokenizer's chat template: the text that it makes of messages, and how it ends a turn."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from rl.errors import UsageError
from rl.reasoning import CLOSING, OPENING, REASONING_FIELDS, leading_reasoning, left_open
from rl.types import text_of

Chat = Sequence[Mapping[str, Any]]
_QUESTION, _REPLY = (
    {"role": "user", "content": "@QUESTION@"},
    {"role": "assistant", "content": "@REPLY@"},
)
# What a template prints where it takes a list of parts, or no content, for text.
_LITTER = ("None", "'type': 'text'", '"type": "text"')


class Template:
    def __init__(self, tokenizer: Any, options: Mapping[str, Any]) -> None:
        self._tokenizer, self._options = tokenizer, options

    def render(self, chat: Chat, options: Mapping[str, Any], *, ask: bool) -> str:
        """`ask` adds the start of the assistant's next message. Messages go in as they are,
        unless the template can only read their content as plain text."""
        plain = [{**message, "content": text_of(message)} for message in chat]
        texts: list[str] = []
        refusal = None
        for form in (chat, plain, [_with_parsed_arguments(message) for message in plain]):
            if texts and (form is not plain or plain == list(chat)):
                break
            try:
                texts.append(self._apply(form, options, ask))
            except Exception as error:  # A template is a program, and may raise anything.
                refusal = refusal or " ".join(str(error).split())[:200]
        if not texts:
            raise UsageError(f"the model's chat template refuses the chat: {refusal}")
        if len(texts) == 1:
            return texts[0]
        lists = (each["content"] for each in chat if isinstance(each.get("content"), list))
        parts = [part["text"].strip() for content in lists for part in content]
        return min(
            texts,
            key=lambda text: (
                sum(map(text.count, _LITTER)) + sum(part not in text for part in parts)
            ),
        )

    def reply_as_message(self, text: str) -> dict[str, Any]:
        """What a model wrote, in the form in which this template finds its reasoning."""
        if (parts := leading_reasoning(text)) and self.reasoning_field:
            opening, thoughts, answer = parts
            trial = {**_REPLY, "content": text}
            if self._trial([_QUESTION, trial]).count(opening) > max(
                text.count(opening), self._trial([_QUESTION, _REPLY]).count(opening)
            ):
                return {**_REPLY, "content": answer.lstrip("\n"), self.reasoning_field: thoughts}
        return {**_REPLY, "content": text}

    def left_open(self, prompt: str) -> str:
        """The reasoning that a prompt's text ends in: its tag, and any first words."""
        return left_open(prompt) or self._first_thoughts * prompt.endswith(self._first_thoughts)

    @cached_property
    def _first_thoughts(self) -> str:
        start = self._trial([_QUESTION], ask=True).rpartition(_QUESTION["content"])[2]
        found = re.search(rf"(?:{OPENING})(?:(?!{CLOSING}).)*\Z", start, re.DOTALL)
        return found[0] if found else ""

    @cached_property
    def reasoning_field(self) -> str | None:
        """The key of a message under which the template looks for reasoning."""
        for name in REASONING_FIELDS:
            if "@THOUGHTS@" in self._trial([_QUESTION, {**_REPLY, name: "@THOUGHTS@"}]):
                return name
        return None

    @cached_property
    def ending(self) -> str:
        """What follows the content of a last message of the assistant."""
        return self._trial([_QUESTION, _REPLY]).partition(_REPLY["content"])[2]

    @cached_property
    def between_turns(self) -> tuple[str, str] | None:
        """The text from a reply to the user's next message, and from there to the next reply.
        None where the template does not show earlier turns."""
        text = self._trial([_QUESTION, _REPLY, {**_QUESTION, "content": "@FEEDBACK@"}], ask=True)
        before, found, after = text.partition(_REPLY["content"])[2].partition("@FEEDBACK@")
        return (before, after) if found else None

    def _trial(self, chat: Chat, ask: bool = False) -> str:
        for start in ([], [{"role": "system", "content": "?"}]):  # Some insist on one.
            with suppress(UsageError):
                return self.render([*start, *chat], {}, ask=ask)
        return ""

    def _apply(self, chat: Chat, options: Mapping[str, Any], ask: bool) -> str:
        return self._tokenizer.apply_chat_template(
            list(chat), add_generation_prompt=ask, tokenize=False, **{**self._options, **options}
        )


def _with_parsed_arguments(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """OpenAI's format has a call's arguments as JSON text, and some templates need the object."""
    try:
        calls = [
            {**call, "function": {**named, "arguments": json.loads(named["arguments"])}}
            for call in message["tool_calls"]
            for named in [call["function"]]
        ]
    except (LookupError, TypeError, ValueError, RecursionError):
        return message
    return {**message, "tool_calls": calls}
