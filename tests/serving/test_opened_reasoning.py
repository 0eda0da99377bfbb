import pytest

from rl.scoring.extract import extract_code
from rl.scoring.outcome import Refusal as NoCode
from rl.scoring.remote.messages import Refusal
from rl.serving.opened_reasoning import OpenedReasoning
from rl.types import Reply

FILE = "class ModelNew:\n    def forward(self, x):\n        return x\n"
BLOCK = f"```python\n{FILE}```"
DRAFT = f"Let me try.\n{BLOCK}\nWait, that does not"
FINISHED = f"{DRAFT} matter.\n</think>\n{BLOCK}"


def test_a_draft_is_no_answer_where_the_client_names_its_prefill():
    whole = OpenedReasoning().whole
    with pytest.raises(NoCode, match="inside its reasoning"):
        extract_code(Reply(whole(DRAFT, "<think>\n")))
    assert extract_code(Reply(whole(FINISHED, "<think>\n"))) == FILE
    assert whole(f"<think>{FINISHED}", "<think>\n") == f"<think>{FINISHED}"


def test_once_a_template_has_shown_itself_a_possible_draft_is_refused_and_nothing_else():
    whole = OpenedReasoning().whole
    assert whole(FINISHED, None) == FINISHED
    with pytest.raises(Refusal, match='prefill="<think>"'):
        whole(DRAFT, None)
    for plain in (FILE, f'"""{DRAFT}"""\n{FILE}', f"Here:\n{BLOCK}\n", FINISHED):
        assert whole(plain, None) == plain
    assert whole(DRAFT, "") == DRAFT


def test_a_model_that_opens_its_own_reasoning_or_has_none_is_never_refused():
    whole = OpenedReasoning().whole
    for text in (f"<think>{FINISHED}", f"So:\n```python\n# </think>\n{FILE}```", DRAFT):
        assert whole(text, None) == text
