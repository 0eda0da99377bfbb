"""The model's own chat template and stop tokens."""

import datetime
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from rl.errors import UsageError
from rl.models.hub import read_json
from rl.types import Message

# Longer feedback is cut off here.
FEEDBACK_TOKENS = 512


class ChatFormat:
    def __init__(
        self, folder: Path, thinking: bool | None = None, date: datetime.date | None = None
    ) -> None:
        """`date` is the one that a template shows as today's, however long a run lasts."""
        from transformers import AutoTokenizer

        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        except Exception as error:  # Each tokenizer back end has error types of its own.
            reason = " ".join(str(error).split())[:200]
            raise UsageError(f"{folder} has no tokenizer that loads: {reason}") from None
        if not self._tokenizer.chat_template:
            raise UsageError(
                f"{folder} has no chat template. Use an instruction-tuned model, "
                "or add a chat_template.jinja to the folder."
            )
        self._options: dict[str, Any] = {"strftime_now": (date or datetime.date.today()).strftime}
        if thinking is not None:
            self._options["enable_thinking"] = thinking
        self.stop_tokens = _stop_tokens(folder, self._tokenizer.eos_token_id)

    def encode(self, messages: Sequence[Message]) -> list[int]:
        """The tokens up to where the assistant's reply begins."""
        return self._tokens(self._render(messages))

    def encode_reply(self, text: str) -> list[int]:
        """As the model would write it, with the token that ends its turn."""
        ends = [token for token in self._between_turns[0] if token in self.stop_tokens]
        return self._tokens(text, split_special_tokens=True) + (ends or list(self.stop_tokens))[:1]

    def exchange(self, reply: list[int], feedback: str) -> list[int]:
        """What follows a prompt in the next turn: the reply's own tokens, then the feedback as
        the user's message. It may quote a model, so it cannot spell a special token."""
        before, after = self._between_turns
        said = self._tokens(feedback, split_special_tokens=True)[:FEEDBACK_TOKENS]
        return (reply[:-1] if reply[-1] in self.stop_tokens else reply) + before + said + after

    @property
    def longest_feedback(self) -> int:
        return FEEDBACK_TOKENS + sum(map(len, self._between_turns))

    @cached_property
    def _between_turns(self) -> tuple[list[int], list[int]]:
        """The template's tokens from a reply to the user's next message, and from there on."""
        roles = {"user": "QUESTION", "assistant": "@REPLY@"}
        chat: list[Message] = [{"role": role, "content": text} for role, text in roles.items()]
        text = self._render([*chat, {"role": "user", "content": "@FEEDBACK@"}])
        before, found, after = text.partition("@REPLY@")[2].partition("@FEEDBACK@")
        if not found:
            raise UsageError("the model's chat template does not show earlier turns.")
        return self._tokens(before), self._tokens(after)

    def _render(self, messages: Sequence[Message]) -> str:
        from jinja2 import TemplateError

        try:
            return self._tokenizer.apply_chat_template(
                list(messages), add_generation_prompt=True, tokenize=False, **self._options
            )
        except TemplateError as error:
            raise UsageError(f"the model's chat template refuses the prompt: {error}") from None

    def _tokens(self, text: str, **options: bool) -> list[int]:
        text = text.encode(errors="replace").decode()  # The tokenizer refuses lone surrogates.
        return self._tokenizer.encode(text, add_special_tokens=False, verbose=False, **options)

    def decode(self, tokens: Sequence[int]) -> str:
        if tokens and tokens[-1] in self.stop_tokens:
            tokens = tokens[:-1]
        # The clean-up would turn "x ." into "x.", and this text is code.
        return self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False)


def _stop_tokens(folder: Path, tokenizer_stop: int | None) -> tuple[int, ...]:
    """Chat models often end a turn with a token that only one of these files names."""
    stops = {tokenizer_stop}
    for file in (folder / "generation_config.json", folder / "config.json"):
        named = read_json(file).get("eos_token_id") if file.is_file() else None
        stops |= set(named) if isinstance(named, list) else {named}
    return tuple(sorted(token for token in stops if token is not None))
