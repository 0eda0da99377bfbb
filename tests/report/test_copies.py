import re
from pathlib import Path

import pytest

from rl.errors import UsageError
from rl.report.copies import KnownCode, Source, solutions_in

SOLUTIONS = Path(__file__).parents[1] / "solutions"


def solution(name):
    return (SOLUTIONS / f"{name}.py").read_text()


@pytest.fixture(scope="module")
def known():
    return KnownCode(Source(name, solution(name)) for name in ("add", "softmax", "matmul"))


def test_new_names_numbers_and_comments_do_not_hide_a_copy(known):
    disguised = re.sub(r"(?<!\.)\b(x|out|mask|kernel)\b", r"my_\1", solution("softmax"))
    disguised = re.sub(r"\b\d+\b", "64", disguised).replace(":\n", ":  # my own work\n")
    copy = known.near_copy(disguised)
    assert (copy.origin, copy.similarity) == ("softmax", 1.0)
    assert "my own work" in copy.diff


@pytest.mark.parametrize("name", ["layer_norm", "attention", "max_pool", "cross_entropy"])
def test_kernel_for_another_job_is_no_copy(known, name):
    assert known.near_copy(solution(name)) is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no solutions"),
        ('{"messages": [', "line 1: not JSON"),
        ('\n{"prompt": "x"}\n', 'line 2: "messages" is missing'),
        ('{"messages": [{"role": "user", "content": "x"}]}', "line 1: no message has the role"),
    ],
)
def test_bad_file_of_solutions_is_named(tmp_path, content, message):
    (tmp_path / "sft.jsonl").write_text(content)
    with pytest.raises(UsageError, match=rf"sft\.jsonl.*{message}"):
        list(solutions_in(tmp_path / "sft.jsonl"))


def test_chats_without_code_have_nothing_to_copy_and_are_no_error(tmp_path):
    call = '{"messages": [{"role": "assistant", "content": null, "tool_calls": []}]}'
    (tmp_path / "sft.jsonl").write_text(call)
    assert list(solutions_in(tmp_path / "sft.jsonl")) == []
