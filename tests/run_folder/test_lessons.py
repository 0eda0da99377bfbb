import json
import shutil

import pyarrow
import pyarrow.parquet
import pytest
import tomli_w

from rl.errors import UsageError
from rl.models.chat import ChatFormat
from rl.run_folder.episodes import episode_record
from rl.run_folder.lessons import Lesson, read_lessons
from rl.workflows.sft.examples import hold_out, tokenise
from tests.episodes import group_of
from tests.toy_task import toy_settings

CHAT = [{"role": role, "content": role[0]} for role in ("user", "assistant", "user", "assistant")]
GOOD = json.dumps({"messages": CHAT})


def test_every_reply_of_a_chat_is_a_lesson_from_jsonl_and_parquet_alike(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(f"\ufeff{GOOD}\r\n\r\n".encode())
    pyarrow.parquet.write_table(pyarrow.table({"messages": [CHAT]}), tmp_path / "a.parquet")
    for name in ("a.jsonl", "a.parquet"):
        lessons = read_lessons(str(tmp_path / name))
        assert [(each.prompt, each.reply) for each in lessons] == [(CHAT[:1], "a"), (CHAT[:3], "a")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "a.jsonl is empty"),
        (f"{GOOD}\n{{", "a.jsonl, line 2: not JSON"),
        (f'{GOOD}\n\n{{"text": 1}}', 'line 3: there is no list "messages"'),
        ('{"messages": [{"role": "user"}]}', 'line 1: message 1 has no text "content"'),
        (json.dumps({"messages": CHAT[:1]}), "line 1: there must be a prompt, and then"),
        (GOOD.replace("user", "human"), 'line 1: message 1 has the role "human"'),
        (GOOD.replace('"a"}]', '" "}]'), "line 1: message 4 is an empty reply"),
    ],
)
def test_bad_data_is_named_with_its_file_and_line(tmp_path, content, message):
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(UsageError, match=message):
        read_lessons(str(tmp_path / "a.jsonl"))


def test_a_run_gives_its_distinct_correct_replies(tmp_path):
    (tmp_path / "config.toml").write_text(tomli_w.dumps(toy_settings("model", tmp_path)))
    episodes = group_of(1.0, 1.0, task="one").episodes + group_of(0.0, task="two").episodes
    lines = (json.dumps(episode_record(1, episode)) for episode in episodes)
    (tmp_path / "episodes.jsonl").write_text("\n".join(lines))
    [lesson] = read_lessons(str(tmp_path))
    assert (lesson.prompt, lesson.reply) == ([{"role": "user", "content": "one"}], "text")


def test_no_question_is_both_learnt_and_validated_on_in_any_turn():
    chats = [[{"role": "user", "content": str(number)}] for number in range(20)]
    lessons = [Lesson(chat + CHAT[1:turn], "", "") for chat in chats for turn in (1, 1, 3)]
    pairs = [([index // 3], [index]) for index in range(60)]
    learnt, held = hold_out(lessons, pairs, 0.25, 0)
    assert (len(learnt), len(held)) == (45, 15)
    assert not {prompt[0] for prompt, _ in learnt} & {prompt[0] for prompt, _ in held}


def test_a_stored_repair_does_not_teach_its_wrong_first_reply(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps(Lesson(CHAT[:3], "right", "").as_chat()))
    [lesson] = read_lessons(str(tmp_path / "a.jsonl"))
    assert (lesson.prompt, lesson.reply) == (CHAT[:3], "right")


def test_a_chat_that_the_models_template_refuses_is_named(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    (folder / "chat_template.jinja").write_text("{{ raise_exception('roles must alternate') }}")
    with pytest.raises(UsageError, match=r"a, line 7: .*roles must alternate"):
        tokenise([Lesson(CHAT[:1], "a", "a, line 7")], ChatFormat(folder), 100)


def test_a_run_whose_correct_replies_were_cut_off_says_so(tmp_path):
    (tmp_path / "config.toml").write_text(tomli_w.dumps(toy_settings("model", tmp_path)))
    [episode] = group_of(1.0, task="one").episodes
    record = episode_record(1, episode)
    record["turns"][0]["finish_reason"] = "length"
    (tmp_path / "episodes.jsonl").write_text(json.dumps(record))
    with pytest.raises(UsageError, match=r"was cut off.*generator.max_new_tokens"):
        read_lessons(str(tmp_path))
