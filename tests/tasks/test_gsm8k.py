import json
import re
from fractions import Fraction

import pyarrow
import pyarrow.parquet
import pytest
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st

from rl.config.files import load_config
from rl.config.schema import from_tables
from rl.config.tasks import TasksConfig
from rl.errors import UsageError
from rl.scoring.scorer import Scorer
from rl.tasks.gsm8k import MathsTask, final_number
from rl.tasks.loading import load_tasks
from rl.types import Reply

ROWS = [
    {"question": "A crate holds 600 nails. How many do 2 hold?", "answer": "2 * 600\n#### 1,200"},
    {"question": "It is 2° and cools by 5°.\u2028What is it now?", "answer": "2 - 5\n#### -3"},
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


def config_for(source, **settings):
    factory = "rl.tasks.gsm8k:tasks"
    return from_tables({"tasks": {"factory": factory, "sources": [str(source)], **settings}})


def contents(config):
    return [(task.question, task.answer) for task in load_tasks(config).values()]


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return path


@pytest.fixture
def questions(tmp_path):
    path = tmp_path / "questions.jsonl"
    path.write_text("\n".join(LINES) + "\n")
    return path


@pytest.fixture
def offline_hub(tmp_path, monkeypatch):
    """The hub client's own cache, laid out as it is after a download of the data set."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    folder, commit = tmp_path / "datasets--openai--gsm8k", "0" * 40
    for part, rows in {"main/train": ROWS, "main/test": ROWS[:1], "socratic/train": ROWS}.items():
        write_parquet(folder / "snapshots" / commit / f"{part}-00000-of-00001.parquet", rows)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(commit)


def test_the_scorer_pays_for_the_right_number_and_never_tells_it(questions):
    scorer = Scorer(config_for(questions))
    replies = [Reply("#### $1200.00"), Reply("1200, or\n#### 7"), Reply("Many.")]
    replies.append(Reply("2 * 600 = 1200", cut_off=True))
    right, *wrong = (scorer.score(f"{questions}:1", reply) for reply in replies)
    assert (right.status, right.reward) == ("correct", 1)
    assert {(verdict.status, verdict.reward) for verdict in wrong} == {("incorrect", 0)}
    assert not any("200" in verdict.feedback for verdict in wrong)


def test_the_prompt_shows_the_question_alone_and_follows_the_settings(questions):
    [request] = load_tasks(config_for(questions))[f"{questions}:1"].prompt()
    assert ROWS[0]["question"] in request["content"] and "1,200" not in request["content"]
    config = config_for(questions, system_prompt="Be brief.", template="Q: {problem}")
    task = load_tasks(config)[f"{questions}:2"]
    assert [each["content"] for each in task.prompt()] == ["Be brief.", f"Q: {ROWS[1]['question']}"]


def test_jsonl_from_windows_and_parquet_read_alike(questions, tmp_path):
    windows = tmp_path / "windows.JSONL"
    windows.write_bytes("\r\n\r\n".join(LINES).encode("utf-8-sig"))
    for source in (questions, windows, write_parquet(tmp_path / "table.parquet", ROWS)):
        expected = [(ROWS[0]["question"], 1200), (ROWS[1]["question"], -3)]
        assert contents(config_for(source)) == expected


def test_the_shipped_config_reads_one_split_from_the_hubs_cache(offline_hub):
    assert [answer for _, answer in contents(load_config("gsm8k"))] == [1200, -3]
    assert [answer for _, answer in contents(config_for("hf:openai/gsm8k:test"))] == [1200]


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("hf:openai/gsm8k", {}, "must name a split"),
        ("hf:openai/gsm8k:dev", {}, "has no file main/dev-"),
        ("hf:openai/other:train", {}, "could not be downloaded"),
        ("level0", {}, "must be a .jsonl or .parquet file"),
        ("absent.jsonl", {}, "absent.jsonl cannot be read: No such file"),
        ("absent.parquet", {}, "absent.parquet cannot be read: No such file"),
        ("hf:openai/gsm8k:test", {"levels": [3]}, "leaves none of the factory's tasks"),
        ("hf:openai/gsm8k:test", {"ids": ["relu"]}, 'has no task "relu"'),
    ],
)
def test_a_setting_that_finds_nothing_is_named(offline_hub, source, settings, message):
    with pytest.raises(UsageError, match=message):
        load_tasks(config_for(source, **settings))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"question": "a", ', "not JSON at column 18"),
        (b"[" * 100_000, "not JSON"),
        (b"[1, 2]", "expected an object"),
        (b'{"question": "a"}', 'the field "answer" is missing'),
        (b'{"question": " ", "answer": "#### 1"}', '"question" must be text'),
        (b'{"question": "a", "answer": 4}', '"answer" must be text, and is 4'),
        (b'{"question": "a", "answer": "4"}', '"answer" must end with "####" and a number'),
        (b'{"question": "a", "answer": "#### 1,5"}', '"answer" must end with "####" and a number'),
        (b'{"question": "\xe9"}', "this is not UTF-8"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named_with_its_file_and_number(questions, line, message):
    questions.write_bytes(LINES[0].encode() + b"\n\n" + line)
    with pytest.raises(UsageError, match=re.escape(f"{questions}, line 3: {message}")):
        load_tasks(config_for(questions))


def test_an_empty_or_broken_file_is_named(questions, tmp_path):
    questions.write_text("\n")
    (tmp_path / "text.parquet").write_text(LINES[0])
    gap = write_parquet(tmp_path / "gap.parquet", [ROWS[0], {"question": "a"}])
    for source, message in {
        questions: " is empty",
        write_parquet(tmp_path / "empty.parquet", []): " is empty",
        tmp_path / "text.parquet": " cannot be read as Parquet",
        gap: ', row 2: "answer" must be text',
    }.items():
        with pytest.raises(UsageError, match=re.escape(f"{source}{message}")):
            load_tasks(config_for(source))


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("#### Step 1\n3 + 4\n#### 7 apples for 2 days", 7),
        ("So she has 18.", 18),
        (r"\boxed{-\$1,250.50}", Fraction(-2501, 2)),
        ("10-4", 4),
        ("1,2,3", 3),
        ("#### .5", Fraction(1, 2)),
        ("#### 3/4", Fraction(3, 4)),
        ("It is 5.\n####", None),
        ("No idea.", None),
    ],
)
def test_the_answer_is_found_as_people_write_it(text, number):
    assert final_number(text) == number


@given(st.text(), st.decimals(-(10**9), 10**9, places=2), st.sampled_from(["f", ",f"]))
def test_any_number_that_python_writes_reads_back_after_any_working(working, number, style):
    assert final_number(f"{working}\n#### {number:{style}}") == Fraction(number)


def test_a_flood_of_digits_is_only_a_number():
    assert final_number("9" * 5000) == 10**5000 - 1


@pytest.mark.parametrize(
    ("text", "status"),
    [("<think>#### 7", "incorrect"), ("<think>#### 3</think>It is 7.</think>", "correct")],
)
def test_only_a_number_outside_reasoning_is_an_answer(text, status):
    assert MathsTask("id", "?", Fraction(7), TasksConfig()).score(Reply(text)).status == status
