import datetime
import json
import shutil

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from rl.errors import UsageError
from rl.models.chat import ChatFormat
from tests.chat_templates import PLAIN, tokenizer_with
from tests.tiny_models import STOP

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "x . y ü"}]


def test_a_prompt_has_the_tokens_that_transformers_gives(tiny_model):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model())
    expected = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    assert ChatFormat(tiny_model()).encode(CHAT) == expected


def test_code_is_decoded_as_written_without_its_stop_token(tiny_model):
    code = "y = x .sum() ,\n\tz = 'a ' s"
    tokens = AutoTokenizer.from_pretrained(tiny_model()).encode(code)
    # A model's vocabulary is often wider than its tokenizer's.
    assert ChatFormat(tiny_model()).decode([*tokens, 261, STOP]) == code


def test_stop_tokens_and_thinking_come_from_the_models_own_files(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [3, 5]}))
    (folder / "chat_template.jinja").write_text("{{ 'no' if enable_thinking is false else 'yes' }}")
    assert ChatFormat(folder).stop_tokens == (3, 5, STOP)
    assert [len(ChatFormat(folder, thinking).encode(CHAT)) for thinking in (None, False)] == [3, 2]


def test_a_second_turn_keeps_the_tokens_that_the_model_wrote(tiny_model):
    chat = ChatFormat(tiny_model())
    prompt, half_a_letter = chat.encode(CHAT), chat.encode_reply("ü")[:1]
    for written in (half_a_letter, [*half_a_letter, STOP]):
        second = chat.follow(prompt, chat.read_reply(prompt, written), "Wrong.", written)
        assert second[: len(prompt) + 2] == [*prompt, *half_a_letter, STOP]


def test_feedback_cannot_end_its_own_turn_or_fill_the_context(tiny_model):
    chat = ChatFormat(tiny_model())
    prompt = chat.encode(CHAT)
    added = chat.follow(prompt, "x", "<|end|>\ud800" * 500)[len(prompt) :]
    assert added.count(STOP) == 2 and len(added) == 1 + chat.longest_feedback


def test_a_reply_gains_no_space_from_a_tokenizer_that_puts_one_before_a_text(tmp_path):
    core = Tokenizer(models.BPE({each: at for at, each in enumerate("▁abx:\n")}, []))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>", chat_template="a:")
    tokenizer.save_pretrained(tmp_path)
    chat = ChatFormat(tmp_path)
    assert chat.encode(CHAT) + chat.encode_reply("b", "a:") == tokenizer.encode("a:b</s>")


def test_the_token_that_the_template_ends_a_turn_with_stops_a_reply(tmp_path):
    tokenizer = tokenizer_with(tmp_path, PLAIN.replace("<|end|>", "<|eot|>\n"), ["<|eot|>"])
    chat, end = ChatFormat(tmp_path), tokenizer.convert_tokens_to_ids("<|eot|>")
    assert chat.stop_tokens == (STOP, end) and chat.encode_reply("x")[-1] == end


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vocab_size": 257}, r"does not fit the model. '<\|end\|>' has the id 257"),
        ({"eos_token_id": [STOP, 900]}, "has the id 900"),
        ({"eos_token_id": -1}, "not a token's id"),
    ],
)
def test_a_tokenizer_that_does_not_fit_is_refused(tiny_model, tmp_path, settings, message):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    with pytest.raises(UsageError, match=message):
        ChatFormat(folder)


def test_a_padding_token_that_the_model_lacks_never_reaches_it(tmp_path):
    tokenizer = tokenizer_with(tmp_path, PLAIN)
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 258}))
    chat = ChatFormat(tmp_path)
    assert max(chat.follow(chat.encode(CHAT), "[PAD]", "[PAD]")) == STOP
    with pytest.raises(UsageError, match="does not fit"):
        chat.encode([{"role": "user", "content": "[PAD]"}])


def test_a_folder_without_its_vocabulary_is_refused(tiny_model, tmp_path):
    for name in ("config.json", "chat_template.jinja"):
        shutil.copy(tiny_model("qwen2") / name, tmp_path)
    with pytest.raises(UsageError, match="tokenizer"):
        ChatFormat(tmp_path)


def test_a_template_shows_the_date_that_it_is_given(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    (folder / "chat_template.jinja").write_text("{{ strftime_now('%d %b %Y') }}")
    chat = ChatFormat(folder, date=datetime.date(2024, 7, 26))
    assert chat.decode(chat.encode(CHAT)) == "26 Jul 2024"
