"""The files beside a saved model's weights, such that transformers uses it as it was used here."""

import json
import shutil
from pathlib import Path

from rl.models.chat import ChatFormat
from rl.models.hub import COMPANION_FILES, read_json

_GENERATION, _NAMED_TEMPLATES = "generation_config.json", "additional_chat_templates"
# Never applied here. Unlike a temperature, they would change even the likeliest reply.
_NOT_KEPT = (
    "repetition_penalty",
    "no_repeat_ngram_size",
    "bad_words_ids",
    "sequence_bias",
    "suppress_tokens",
    "begin_suppress_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "min_length",
    "min_new_tokens",
    "stop_strings",
    "_from_model_config",
)


def write_companions(source: Path, target: Path, thinking: bool | None) -> None:
    """`thinking` becomes the default of the template's `enable_thinking`."""
    for name in COMPANION_FILES:
        if (source / name).is_file():
            shutil.copyfile(source / name, target / name)
    chat = ChatFormat(source)
    _write_generation_config(source, target, chat.stop_tokens)
    given = chat.tokenizer.chat_template
    for name, template in (given if isinstance(given, dict) else {"default": given}).items():
        if thinking is not None and "enable_thinking" in template:
            default = f"{{% set enable_thinking = {json.dumps(thinking)} %}}"
            # The plus keeps Jinja from trimming a newline with which the template begins.
            template = f"{{% if enable_thinking is undefined %}}{default}{{% endif +%}}{template}"
        file = "chat_template.jinja" if name == "default" else f"{_NAMED_TEMPLATES}/{name}.jinja"
        if Path(name).name == name:  # It comes from the model's files.
            (target / file).parent.mkdir(exist_ok=True)
            (target / file).write_text(template, encoding="utf-8")


def _write_generation_config(source: Path, target: Path, stops: tuple[int, ...]) -> None:
    if (source / _GENERATION).is_file():
        settings = read_json(source / _GENERATION)
    else:
        config = read_json(source / "config.json")
        settings = {key: config[key] for key in ("bos_token_id", "pad_token_id") if key in config}
    kept = {key: value for key, value in settings.items() if key not in _NOT_KEPT}
    (target / _GENERATION).write_text(json.dumps(kept | {"eos_token_id": list(stops)}, indent=2))
