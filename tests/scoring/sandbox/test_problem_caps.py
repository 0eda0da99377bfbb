"""A problem's own code is held to a submission's caps. Each of these stops by itself soon after."""

import dataclasses

import pytest

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.errors import ProblemError
from rl.scoring.judge import Judge
from rl.types import Reply
from tests.scoring.catalogue.problems import RELU


@pytest.fixture(scope="module")
def judge():
    with Judge(ScorerConfig(workers=1, memory_gib=0.1), RewardConfig(), gpus=()) as judge:
        yield judge


def with_code(code):
    """It runs when the inputs are made."""
    more = f"\nimport time\nplain = get_inputs\ndef get_inputs():\n    {code}\n    return plain()\n"
    return dataclasses.replace(RELU, source=RELU.source + more)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("for _ in range(40): print('x' * 2**20)", "printed more than 16 MiB"),
        ("kept = [b'x' * 2**24 for _ in range(200)]", r"host memory \(scorer\.memory_gib\)"),
    ],
)
def test_a_problem_that_takes_too_much_is_named_and_harms_no_other(judge, code, cause):
    with pytest.raises(ProblemError, match=f"the problem's code .*{cause}"):
        judge.judge(with_code(f"{code}\n    time.sleep(50)"), Reply(""))
    assert judge.check(RELU) == []


def test_a_problem_is_not_blamed_for_what_earlier_ones_took(judge):
    for letter in "xy":
        once = f"vars(time).get('{letter}') or print('x' * 10 * 2**20) or time.sleep(1)"
        assert judge.check(with_code(f"{once}; time.{letter} = True")) == []
