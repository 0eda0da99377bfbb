import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.problem import SCAFFOLD_SLOT
from rl.scoring.extract import extract_code, syntax_error
from rl.scoring.outcome import Refusal
from rl.types import Reply

CODE = "import torch\n\n\nclass ModelNew(torch.nn.Module):\n    pass\n"
SCAFFOLD = f"def kernel(x):\n    {SCAFFOLD_SLOT}\n\n\nclass ModelNew:\n    pass\n"
FILLED = SCAFFOLD.replace(SCAFFOLD_SLOT, "y = x\n    if y:\n        y = 1")
PROSE = st.lists(st.sampled_from(["Here is", "the kernel.", "It uses `tl.exp`.", "\n", "- fast"]))


def refusal_of(text, scaffold=None, cut_off=False):
    with pytest.raises(Refusal) as caught:
        extract_code(Reply(text, cut_off), scaffold)
    assert caught.value.status == "no_code"
    return caught.value.message


@given(
    before=PROSE,
    after=PROSE,
    fence=st.sampled_from(["```", "````", "~~~"]),
    tag=st.sampled_from(["", "py", "python", "Python", "python3", "triton", " python"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    indent=st.sampled_from(["", "   "]),
)
def test_fenced_code_is_found_among_prose(before, after, fence, tag, newline, indent):
    block = "".join(indent + line for line in f"{fence}{tag}\n{CODE}{fence}\n".splitlines(True))
    text = f"{' '.join(before)}\n{block}{' '.join(after)}".replace("\n", newline)
    assert extract_code(Reply(text)) == CODE


@given(st.lists(st.one_of(st.text(), st.sampled_from(["```", "\n", CODE, "</think>", "\0"]))))
def test_any_text_gives_code_or_a_refusal(pieces):
    try:
        code = extract_code(Reply("".join(pieces)))
    except Refusal as refusal:
        assert refusal.status == "no_code"
    else:
        assert "class Model" in code
        assert syntax_error(code) or ast.parse(code)


@pytest.mark.parametrize(
    "text",
    [
        CODE,
        f"\ufeff{CODE}",
        f"Sure: ```python\n{CODE}```",
        f"```python\n{CODE.rstrip()}```",
        f"```python\n{CODE}",
        f"Here it is.\n{CODE}\nThis reads each value once.",
        f"<think>\n```python\nclass ModelNew: draft\n```\n</think>\n```python\n{CODE}```",
        f"```python\nclass ModelNew: draft\n```\nBetter:\n```python\n{CODE}```",
        f"```python\n{CODE}```\nUse it so:\n```python\nModelNew()(x)\n```",
        f"```python\n{CODE}```\nIt replaces:\n```python\nclass Model: pass\n```",
        f"```bash\npip install triton\n```\n```python\n{CODE}```",
    ],
)
def test_the_final_solution_is_taken(text):
    assert extract_code(Reply(text)) == CODE


def test_a_file_with_a_fence_in_a_docstring_stays_whole():
    code = f'"""Use:\n```python\nModelNew()\n```\n"""\n{CODE}'
    assert extract_code(Reply(code)) == code


def test_only_the_earlier_blocks_that_are_needed_are_joined():
    blocks = ["import math", "crash()", "def f(): return math.pi", "class ModelNew: value = f()"]
    namespace = {}
    exec(extract_code(Reply("".join(f"```\n{block}\n```\n" for block in blocks))), namespace)
    assert namespace["ModelNew"].value == pytest.approx(3.14159)


@pytest.mark.parametrize(
    ("text", "cut_off"),
    [
        (f"```python\n{CODE}", True),
        (CODE, True),
        ("<think>Let me see", True),
        (f"```python\n{CODE}    def forward(self,", False),
        ("```python\nimport triton\n", False),
    ],
)
def test_a_reply_that_ends_inside_its_code_is_told_so(text, cut_off):
    assert "cut off" in refusal_of(text, cut_off=cut_off)


def test_a_reply_cut_off_after_its_code_is_judged():
    assert extract_code(Reply(f"```python\n{CODE}```\nThis ker", cut_off=True)) == CODE


@pytest.mark.parametrize("text", ["", "I cannot.", "```python\nprint(1)\n```"])
def test_a_reply_without_a_model_is_told_what_to_write(text):
    assert "ModelNew" in refusal_of(text)


def test_an_enormous_reply_is_not_parsed():
    assert "longer than" in refusal_of(CODE + "#" * 500_000)


@pytest.mark.parametrize(
    "text",
    [
        "y = x\nif y:\n    y = 1",
        "        y = x\n        if y:\n            y = 1\n",
        "y = x\n    if y:\n        y = 1",
        "```python\ny = x\nif y:\n    y = 1\n```\nDone.",
    ],
)
def test_a_kernel_body_is_set_into_the_scaffold(text):
    assert extract_code(Reply(text), SCAFFOLD) == FILLED


def test_a_whole_file_ignores_the_scaffold():
    assert extract_code(Reply(CODE), SCAFFOLD) == CODE


def test_an_empty_body_is_no_code():
    assert SCAFFOLD_SLOT in refusal_of("  \n", SCAFFOLD)


def test_a_syntax_error_is_shown_at_its_line():
    assert syntax_error("x = 1\ny = (\n").startswith("Line 2: y = (\nSyntaxError")
    assert syntax_error("x = " + "-" * 100_000 + "1")
    assert syntax_error(CODE) is None


BLOCK = f"```python\n{CODE}```\n"


@pytest.mark.parametrize("scaffold", [None, SCAFFOLD])
@pytest.mark.parametrize(
    ("text", "cut_off"),
    [
        (f"<think>\n{BLOCK}Wait,", True),
        (f"<think>\n{BLOCK}", False),
        (f"<think>\n{CODE}", False),
        (f"Sure. <think>{BLOCK}", True),
        (f"Sure.\n<thought>\n{BLOCK}</think>", False),
        (f"<think>Hm.</think><think>{BLOCK}", False),
        (f"<think>{BLOCK}</think>", False),
        (f"{BLOCK}</think>", True),
    ],
)
def test_code_in_reasoning_is_no_answer(text, cut_off, scaffold):
    refusal_of(text, scaffold, cut_off)


@given(
    reasoning=st.sampled_from(["", "<think>```\nclass ModelNew: draft</think>", "Hm.\n</think>\n"]),
    stray=st.sampled_from(["</think>", "</think>\n", "\n</think>\nDone.", "</think></think>"]),
    before=st.booleans(),
)
def test_a_stray_closing_tag_costs_nothing(reasoning, stray, before):
    def reply(block):
        return Reply(f"{reasoning}{stray}\n{block}" if before else f"{reasoning}{block}{stray}")

    assert extract_code(reply(BLOCK)) == CODE
    assert extract_code(reply("```\ny = x\nif y:\n    y = 1\n```\n"), SCAFFOLD) == FILLED


@pytest.mark.parametrize(
    ("text", "cut_off"),
    [
        (f"{BLOCK}<think>\n```python\nclass ModelNew: draft\n```", True),
        (f"I need no <think> here.\n{BLOCK}", False),
        (f"I need no `<think>` here.\n{BLOCK}This", True),
        (f"```python\nclass ModelNew: draft\n```\n</think>\n{BLOCK}", False),
        (f"<think>Hm.</think>\n```python\n{CODE}</think>\n```", False),
        (f"<think>Hm.</think>\n{CODE}</think>", False),
    ],
)
def test_an_answer_outside_reasoning_stands(text, cut_off):
    assert extract_code(Reply(text, cut_off)) == CODE


def test_tags_in_an_answers_code_stay_as_they_are():
    code = f"# <think>\nEND = 1  # </think>\n{CODE}"
    assert extract_code(Reply(f"<think>Hm.</think>```python\n{code}```")) == code
