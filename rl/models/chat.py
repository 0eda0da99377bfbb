"""The model's own chat template and stop tokens."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rl.errors import UsageError
from rl.models.hub import read_json
from rl.types import Message


class ChatFormat:
    def __init__(self, folder: Path, thinking: bool | None = None) -> None:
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
        self._options = {} if thinking is None else {"enable_thinking": thinking}
        self.stop_tokens = _stop_tokens(folder, self._tokenizer.eos_token_id)

    def encode(self, messages: Sequence[Message]) -> list[int]:
        """The tokens up to where the assistant's reply begins."""
        from jinja2 import TemplateError

        try:
            text = self._tokenizer.apply_chat_template(
                list(messages), add_generation_prompt=True, tokenize=False, **self._options
            )
        except TemplateError as error:
            raise UsageError(f"the model's chat template refuses the prompt: {error}") from None
        return self._tokenizer.encode(text, add_special_tokens=False, verbose=False)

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
