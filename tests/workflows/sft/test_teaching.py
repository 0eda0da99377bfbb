import json

import pyarrow
import pyarrow.parquet
import pytest

from rl.errors import UsageError
from rl.models.chat import ChatFormat
from rl.tasks.chats import read_chats
from rl.workflows.sft.teaching import prompt_and_reply
from tests import chat_templates as templates

ASK = {"role": "user", "content": "Block size?"}
TOOLS = [{"type": "function", "function": {"name": "probe", "parameters": {"type": "object"}}}]


def said(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def calling(**arguments):
    return said(None, tool_calls=[{"function": {"name": "probe", "arguments": arguments}}])


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


AGENT = [
    {"role": "developer", "content": "Measure."},
    ASK | {"name": "ada"},
    calling(warps=4) | {"reasoning_content": "Try four."},
    {"role": "tool", "name": "probe", "content": "128"},
    calling(stages=2),
    {"role": "tool", "name": "probe", "content": "64"},
    said("Use 128.", reasoning_content="It was faster."),
]


def lessons_of(tmp_path, messages, **row):
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": messages, **row}))
    return list(read_chats(tmp_path / "a.jsonl"))


def taught(tmp_path, template, messages, thinking=None, **row):
    """The text of the last lesson's reply."""
    tokenizer = templates.tokenizer_with(tmp_path, getattr(templates, template))
    lesson = lessons_of(tmp_path, messages, **row)[-1]
    return tokenizer.decode(prompt_and_reply(lesson, ChatFormat(tmp_path, thinking))[1])


@pytest.mark.parametrize("form", ["jsonl", "parquet", "tools as text", "stored again"])
def test_each_reply_is_what_transformers_makes_of_the_whole_message(tmp_path, form):
    tokenizer = templates.tokenizer_with(tmp_path, templates.FULL)
    tools = json.dumps(TOOLS) if form == "tools as text" else TOOLS
    lessons = lessons_of(tmp_path, AGENT, tools=tools)
    if form == "parquet":
        table = pyarrow.table({"messages": [AGENT], "tools": [TOOLS]})
        pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
        lessons = list(read_chats(tmp_path / "a.parquet"))
    if form == "stored again":
        (tmp_path / "a.jsonl").write_text("\n".join(json.dumps(each.as_chat()) for each in lessons))
        lessons = list(read_chats(tmp_path / "a.jsonl"))
    for lesson, place in zip(lessons, (2, 4, 6), strict=True):
        prompt, reply = prompt_and_reply(lesson, ChatFormat(tmp_path))
        asked = tokenizer.apply_chat_template(AGENT[:place], TOOLS, add_generation_prompt=True)
        whole = tokenizer.apply_chat_template(AGENT[: place + 1], TOOLS)
        assert prompt == asked["input_ids"]
        assert prompt + reply + tokenizer.encode("\n") == whole["input_ids"]


@pytest.mark.parametrize(
    ("template", "reply", "expected"),
    [
        ("OPENS_REASONING", said("<think>\nHm.</think>128"), "Hm.</think>128"),
        ("OPENS_REASONING", said(" <think>Hm.</think>128"), "Hm.</think>128"),
        ("OPENS_REASONING", said("Hm.</think>128"), "Hm.</think>128"),
        ("OPENS_REASONING", said("128"), "\n</think>\n\n128"),
        ("BEGINS_REASONING", said("<think>Hm.</think>128"), "Hm.</think>128"),
        ("CUTS_ALL_REASONING", said("<think>128</think>\n128"), "128</think>\n128"),
        ("FIELD_ONLY", said("128", thinking="Hm."), "Hm.</think>128"),
        ("FIELD_ONLY", said("<think>Hm.</think>128"), "Hm.</think>128"),
        ("FULL", said("<think>Hm.</think>128"), "<think>\nHm.\n</think>\n\n128"),
        ("PLAIN", said("128<|end|>"), "128"),
        ("PLAIN", said("128", reasoning_content=None, tool_calls=[], id=7), "128"),
        ("PLAIN", said(parts("1", "28")), "128"),
        ("FULL", said(parts("1", "28")), "<think>\n\n</think>\n\n128"),
        ("READS_PARTS", said(parts("1", "28")), "1|28"),
    ],
)
def test_a_reply_is_taught_as_the_model_must_write_it(tmp_path, template, reply, expected):
    assert taught(tmp_path, template, [ASK, reply]) == f"{expected}<|end|>"


def test_arguments_as_json_text_are_parsed_for_a_template_that_needs_them_so(tmp_path):
    call = said("", tool_calls=[{"function": {"name": "probe", "arguments": '{"warps": 4}'}}])
    assert taught(tmp_path, "FULL", [ASK, call]).endswith("<call>probe warps=4</call><|end|>")


def test_a_template_may_show_the_prompt_differently_once_it_is_answered(tmp_path):
    chat = [{"role": "system", "content": "Be brief."}, ASK, said("128")]
    assert taught(tmp_path, "MOVES_SYSTEM", chat) == "128<|end|>"


def test_reasoning_that_the_prompt_switches_off_is_not_taught_again(tmp_path):
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    assert taught(tmp_path, "FULL", [ASK, said("128")], **off) == "128<|end|>"
    with pytest.raises(UsageError, match=r"Set model\.thinking = true"):
        taught(tmp_path, "FULL", [ASK, said("128", reasoning_content="Hm.")], thinking=False)


@pytest.mark.parametrize(
    ("template", "messages", "row", "message"),
    [
        ("PLAIN", [ASK, said("1", reasoning_content="1")], {}, '"reasoning_content" of message 2'),
        ("FULL", [ASK, said("1", reasoning="Hm.")], {}, 'Call it "reasoning_content"'),
        ("PLAIN", [ASK, calling(warps=4)], {}, '"tool_calls" of message 2'),
        ("PLAIN", [ASK, said("1")], {"tools": TOOLS}, 'does not show "tools"'),
        ("FULL", [ASK | {"role": "critic"}, said("1")], {}, r'message 1 \(role "critic"\)'),
    ],
)
def test_what_the_template_would_drop_is_refused(tmp_path, template, messages, row, message):
    with pytest.raises(UsageError, match=message):
        taught(tmp_path, template, messages, **row)


@pytest.mark.parametrize(
    ("messages", "row", "message"),
    [
        ([ASK, said("1") | {"role": "Assistent"}], {}, 'Use "assistant"'),
        ([ASK | {"content": [{"type": "image"}]}, said("1")], {}, "Only text"),
        ([ASK, said(7)], {}, 'message 2 has no text "content"'),
        ([ASK, said(None, reasoning_content="Hm.")], {}, "empty reply"),
        ([ASK, said("1", weight=0.5)], {}, "must be 0 or 1"),
        ([ASK, said("1")], {"tools": "{"}, '"tools" must be a JSON list'),
        ([ASK, said("1")], {"chat_template_kwargs": {"tokenize": True}}, "may not set"),
    ],
)
def test_a_malformed_chat_is_named_with_its_line(tmp_path, messages, row, message):
    with pytest.raises(UsageError, match=f"a.jsonl, line 1: .*{message}"):
        lessons_of(tmp_path, messages, **row)
