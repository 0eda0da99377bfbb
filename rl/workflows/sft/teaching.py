"""What a lesson teaches: the template's text of its whole message, as it follows the prompt."""

import re
from collections.abc import Mapping
from typing import Any

from rl.errors import UsageError
from rl.models.chat import ChatFormat, Prompt
from rl.models.template import Chat, Template
from rl.reasoning import CLOSERS, CLOSING, OPENING, leading_reasoning
from rl.tasks.chats import ROW_LISTS, SAID_FIELDS, Lesson
from rl.types import text_of

_MARKER = "@MESSAGE@"
# The reasoning that a prompt ends with: opened, or closed to switch it off.
_PREFILL = re.compile(rf"(?:(?:{OPENING})\s*)?(?:(?:{CLOSING})\s*)?\Z")


def prompt_and_reply(lesson: Lesson, chat: ChatFormat) -> tuple[list[int], list[int]]:
    """The prompt is exactly the one that the model is given when it is used."""
    prompt, template = chat.encode(lesson.prompt, lesson.options), chat.template
    message = lesson.message
    if isinstance(message["content"], str):
        message |= template.reply_as_message(message["content"])
    whole = template.render([*prompt.chat, message], prompt.options, ask=False)
    _require_shown(template, prompt, message, whole)
    said = _with_reasoning(_own_text(template, prompt, whole), lesson.reply)
    return list(prompt), chat.encode_reply(_after_prefill(template, prompt.text, said), prompt.text)


def _require_shown(template: Template, prompt: Prompt, reply: dict[str, Any], whole: str) -> None:
    """Templates pass over what they do not know without a word."""

    def render(chat: Chat, options: Mapping[str, Any] = prompt.options) -> str | None:
        try:
            return template.render(chat, options, ask=len(chat) == len(prompt.chat))
        except UsageError:
            return None

    chat = [*prompt.chat, reply]
    last_of_role = {message["role"]: place for place, message in enumerate(chat)}
    for place, message in enumerate(chat):
        role, text = message["role"], text_of(message).strip()
        if not text or (role == "assistant" and message is not reply):
            continue  # How much of an earlier reply is shown is up to the template.
        # A tool's "0" may be in the text by chance.
        if text not in whole or (role not in ("user", "assistant") and last_of_role[role] == place):
            marked = list(chat if message is reply else prompt.chat)
            marked[place] = {**message, "content": _MARKER}
            if _MARKER not in (render(marked) or _MARKER):
                raise _not_shown(f'the content of message {place + 1} (role "{role[:40]}")')
    for key in ROW_LISTS:
        if key in prompt.options and render(chat, _without(prompt.options, key)) == whole:
            raise _not_shown(f'"{key}"')
    # Servers give the same reasoning under several names.
    inline, known = leading_reasoning(text_of(reply)), template.reasoning_field
    shown = [inline[1].strip() if inline else None, str(reply.get(known or "", "")).strip()]
    for key in filter(reply.get, SAID_FIELDS):
        if str(reply[key]).strip() in (shown[:1] if key == known else shown):
            continue
        if render([*prompt.chat, _without(reply, key)]) == whole:
            if isinstance(reply[key], str) and known not in (None, key):
                raise _not_shown(f'"{key}" of message {len(chat)}', f'Call it "{known}"')
            raise _not_shown(f'"{key}" of message {len(chat)}')


def _not_shown(what: str, remedy: str = "Remove it") -> UsageError:
    return UsageError(
        f"the model's chat template does not show {what}, so it would not be learnt. "
        f"{remedy}, or use a template that shows it."
    )


def _without(mapping: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name != key}


def _own_text(template: Template, prompt: Prompt, whole: str) -> str:
    """All that follows the header of the last message."""
    if whole.startswith(head := _split_prefill(prompt.text)[0]):
        return whole.removeprefix(head)
    # The template writes the earlier turns, or the header, differently once there is a reply.
    marked = [*prompt.chat, {"role": "assistant", "content": _MARKER}]
    before, found, _ = template.render(marked, prompt.options, ask=False).rpartition(_MARKER)
    if found and whole.startswith(head := _split_prefill(before)[0]):
        return whole.removeprefix(head)
    raise UsageError(
        f"the model's chat template does not show message {len(marked)} as a continuation of "
        'its prompt, so the model could not write it. Give it "weight": 0, or use another template.'
    )


def _split_prefill(prompt: str) -> tuple[str, str]:
    found = _PREFILL.search(prompt, max(len(prompt) - 100, 0))
    assert found  # If only the empty text.
    return prompt[: found.start()], found[0]


def _with_reasoning(said: str, content: str) -> str:
    """Some templates cut the reasoning out of every message's content, even the last one's."""
    if not (closed := re.search(rf"(?:{CLOSING})\s*", content)):
        return said
    thoughts = re.sub(OPENING, "", content[: closed.start()]).strip()
    rest = _without_empty_reasoning(said)
    lost = thoughts and not re.search(CLOSING, rest)
    return content[: closed.end()] + rest.lstrip() if lost else said


def _without_empty_reasoning(text: str) -> str:
    return re.sub(rf"\A\s*(?:(?:{OPENING})\s*)?(?:{CLOSING})\s*", "", text)


def _after_prefill(template: Template, prompt: str, said: str) -> str:
    """Prompt and reply together open the reasoning once, and close it once."""
    if opened := template.left_open(prompt):
        tag = next(filter(opened.startswith, CLOSERS))
        rest = said.removeprefix(opened)
        if again := re.match(rf"(?:\s*{re.escape(tag)})+\n?", rest):
            rest = rest[again.end() :]
        # An answer in reasoning that is never closed is no answer.
        space = "\n" * opened.startswith(f"{tag}\n")
        return rest if CLOSERS[tag] in rest else f"{space}{CLOSERS[tag]}{space * 2}{rest}"
    if not (prefill := _split_prefill(prompt)[1]):
        return said
    rest = _without_empty_reasoning(said.removeprefix(prefill))
    if leading_reasoning(rest):
        raise UsageError(
            f"the reply has reasoning, but the chat template switches that off with "
            f"{prefill.strip()!r}. Set model.thinking = true, or remove the reasoning."
        )
    return rest
