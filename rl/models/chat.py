"""Chats as a model's own tokens: prompts, replies, later turns and stop tokens."""

import datetime
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from rl.errors import UsageError
from rl.models.hub import read_json
from rl.models.template import Chat, Template

# Longer feedback is cut off here.
FEEDBACK_TOKENS = 512


class Prompt(list[int]):
    """The tokens up to where a reply begins. They remember their chat, as a template may show
    all of it differently once there is another turn."""

    chat: Chat
    text: str
    options: Mapping[str, Any]

    @classmethod
    def of(cls, tokens: list[int], chat: Chat, text: str, options: Mapping[str, Any]) -> "Prompt":
        prompt = cls(tokens)
        prompt.chat, prompt.text, prompt.options = chat, text, options
        return prompt


class ChatFormat:
    def __init__(
        self, folder: Path, thinking: bool | None = None, date: datetime.date | None = None
    ) -> None:
        """`date` is the one that a template shows as today's, however long a run lasts."""
        self._folder, self.tokenizer = folder, _load_tokenizer(folder)
        options: dict[str, Any] = {"strftime_now": (date or datetime.date.today()).strftime}
        if thinking is not None:
            options["enable_thinking"] = thinking
        self.template = Template(self.tokenizer, options)
        self._rows = _setting(folder / "config.json", "vocab_size")
        # Many tokenizers gain a padding token that the model lacks. Nothing here pads.
        self._require_known(
            set(self.tokenizer.get_vocab().values()) - {self.tokenizer.pad_token_id}
        )
        self._special = {
            id: token.content
            for id, token in self.tokenizer.added_tokens_decoder.items()
            if token.special
        }
        named = _named_stops(folder, self.tokenizer.eos_token_id)
        self._turn_end = self._find_turn_end(named)
        self.stop_tokens = tuple(sorted({*named, self._turn_end}))
        self._require_known(self.stop_tokens)

    def encode(self, chat: Chat, options: Mapping[str, Any] | None = None) -> Prompt:
        """`options` are for the template: `tools`, say."""
        text = self.template.render(chat, options or {}, ask=True)
        return Prompt.of(self._tokens(text), chat, text, options or {})

    def encode_reply(self, text: str, after: str = "") -> list[int]:
        """As the model would write it after a prompt's text, up to the token that ends its turn."""
        tokens = self._continuation(after, text)
        stops = [place for place, token in enumerate(tokens) if token in self.stop_tokens]
        for place in stops:
            rest = self.decode([t for t in tokens[place:] if t not in self.stop_tokens]).strip()
            if self.template.ending.rstrip().endswith(rest):
                return tokens[: place + 1]
        return [*tokens, self._turn_end]

    def read_reply(self, prompt: Prompt, tokens: Sequence[int]) -> str:
        """A Reply's text: what the model wrote, after the tag that its prompt left open."""
        return self.template.left_open(prompt.text) + self.decode(tokens)

    def follow(
        self, prompt: Prompt, reply: str, feedback: str, tokens: Sequence[int] = ()
    ) -> Prompt:
        """The next turn's prompt, with a Reply's text shown as the template shows earlier turns.
        Where that is just as it was written, the `tokens` that the model wrote are kept."""
        if self._rows and (self.tokenizer.pad_token_id or 0) >= self._rows:
            reply = reply.replace(self.tokenizer.pad_token, "")
        said = [self.template.reply_as_message(reply), self._as_feedback(feedback)]
        whole = self.encode([*prompt.chat, *said], prompt.options)
        so_far = prompt.text + self.decode(tokens)
        if not (tokens and whole.text.startswith(so_far)):
            return whole
        own = tokens[:-1] if tokens[-1] in self.stop_tokens else tokens
        rest = self._continuation(so_far, whole.text.removeprefix(so_far))
        return Prompt.of([*prompt, *own, *rest], whole.chat, whole.text, whole.options)

    @cached_property
    def longest_feedback(self) -> int:
        """In tokens, with the template's own around it."""
        if self.template.between_turns is None:
            raise UsageError("the model's chat template does not show earlier turns.")
        return FEEDBACK_TOKENS + sum(len(self._tokens(t)) for t in self.template.between_turns)

    def decode(self, tokens: Sequence[int]) -> str:
        if tokens and tokens[-1] in self.stop_tokens:
            tokens = tokens[:-1]
        # The clean-up would turn "x ." into "x.", and this text is code.
        return self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    def _as_feedback(self, text: str) -> dict[str, str]:
        """It may quote a model, so a space goes into each special token that it spells."""
        text = self._spelt_special.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)
        if len(tokens := self._tokens(text)) > FEEDBACK_TOKENS:
            text = self.decode(tokens[:FEEDBACK_TOKENS]).rstrip("\ufffd")
        return {"role": "user", "content": text}

    @cached_property
    def _spelt_special(self) -> re.Pattern[str]:
        spellings = [
            *self._special.values(),
            *self.tokenizer.convert_ids_to_tokens(self.stop_tokens),
        ]
        return re.compile("|".join(re.escape(each) for each in spellings if each) or "(?!)")

    def _continuation(self, before: str, text: str) -> list[int]:
        """Alone, a text may be given a leading space; in place, it may merge with `before`."""
        for anchor in (before[-200:], "\n") if before else ():
            start, both = self._tokens(anchor), self._tokens(anchor + text)
            if both[: len(start)] == start:
                return both[len(start) :]
        return self._tokens(text)

    def _tokens(self, text: str) -> list[int]:
        text = text.encode(errors="replace").decode()  # The tokenizer refuses lone surrogates.
        tokens = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        self._require_known(tokens)
        return tokens

    def _find_turn_end(self, named: Sequence[int]) -> int:
        """A base model's files often name no token of those that its template ends a turn with."""
        between = self._tokens((self.template.between_turns or [""])[0])
        ending = self._tokens(self.template.ending.strip())
        candidates = [
            *(token for token in between if token in named),
            *(token for token in ending[:1] if token in self._special),
            *(token for token in ending if token in named),
            *named,
        ]
        if not candidates:
            raise UsageError(
                f"{self._folder} names no token that ends a reply. "
                "Set eos_token_id in its generation_config.json."
            )
        return candidates[0]

    def _require_known(self, tokens: Collection[int]) -> None:
        if isinstance(self._rows, int) and (last := max(tokens, default=0)) >= self._rows:
            spelling = self.tokenizer.convert_ids_to_tokens(last) or "a stop token"
            raise UsageError(
                f"{self._folder}: the tokenizer does not fit the model. {spelling!r:.40} has the "
                f"id {last}, and the embedding has {self._rows} rows (vocab_size). Use the "
                "model's own tokenizer, or save the model after resize_token_embeddings."
            )


def _load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    except Exception as error:  # Each tokenizer back end has error types of its own.
        reason = " ".join(str(error).split())[:200]
        raise UsageError(f"{folder} has no tokenizer that loads: {reason}") from None
    if not tokenizer.chat_template:
        raise UsageError(
            f"{folder} has no chat template. Use an instruction-tuned model, "
            "or add a chat_template.jinja to the folder."
        )
    # Without its files, transformers makes a tokenizer that knows only special tokens.
    if not set(tokenizer.encode("x", add_special_tokens=False)) - set(tokenizer.all_special_ids):
        raise UsageError(f"{folder} has a tokenizer with no vocabulary. Add its tokenizer.json.")
    return tokenizer


def _named_stops(folder: Path, tokenizer_stop: int | None) -> list[int]:
    """Chat models often end a turn with a token that only one of these files names."""
    stops = [] if tokenizer_stop is None else [tokenizer_stop]
    for file in (folder / "generation_config.json", folder / "config.json"):
        named = _setting(file, "eos_token_id")
        for token in named if isinstance(named, list) else [] if named is None else [named]:
            if type(token) is not int or token < 0:
                raise UsageError(f"{file}: eos_token_id holds {token!r:.40}, not a token's id.")
            stops.append(token)
    return stops


def _setting(file: Path, key: str) -> Any:
    return read_json(file).get(key) if file.is_file() else None
