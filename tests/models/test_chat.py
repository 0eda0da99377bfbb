import datetime
import json
import shutil

from transformers import AutoTokenizer

from rl.models.chat import ChatFormat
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


def test_a_second_turn_has_the_tokens_of_the_whole_chat(tiny_model):
    chat = ChatFormat(tiny_model())
    later = [{"role": "assistant", "content": "x = 1"}, {"role": "user", "content": "Wrong."}]
    reply = chat.encode_reply("x = 1")
    for written in (reply, reply[:-1]):
        assert chat.encode(CHAT) + chat.exchange(written, "Wrong.") == chat.encode(CHAT + later)


def test_feedback_cannot_end_its_own_turn_or_fill_the_context(tiny_model):
    chat = ChatFormat(tiny_model())
    tokens = chat.exchange([5, STOP], "<|end|>\ud800" * 500)
    assert tokens.count(STOP) == 2 and len(tokens) == 1 + chat.longest_feedback


def test_a_template_shows_the_date_that_it_is_given(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    (folder / "chat_template.jinja").write_text("{{ strftime_now('%d %b %Y') }}")
    chat = ChatFormat(folder, date=datetime.date(2024, 7, 26))
    assert chat.decode(chat.encode(CHAT)) == "26 Jul 2024"
