from dataclasses import replace

import pytest

from rl.evaluation.repairs import repair_rates
from tests.episodes import group_of

WRONG, RIGHT = group_of(0.0, 1.0).episodes
MENDED, STILL_WRONG = (replace(WRONG, turns=WRONG.turns + then.turns) for then in (RIGHT, WRONG))


def problem(*episodes):
    return replace(group_of(0.0), episodes=list(episodes))


def test_a_second_turn_is_set_beside_the_other_first_turns_of_its_problem():
    easy, hard = problem(STILL_WRONG, RIGHT, RIGHT), problem(MENDED, MENDED, STILL_WRONG)
    rates = repair_rates([easy, hard, problem(RIGHT, RIGHT)])
    assert {name: rate[0] for name, rate in rates.items()} == pytest.approx(
        {"second_turn": 2 / 4, "fresh_sample": 1 / 4, "difference": 1 / 4}
    )
    assert rates["difference"][1:] == pytest.approx([-1, 0.881], abs=1e-3)


def test_there_is_no_rate_without_a_revised_failure_and_a_sample_to_compare_it_with():
    assert repair_rates([problem(WRONG, RIGHT), problem(MENDED)]) == {}


def test_no_repair_among_a_few_problems_is_not_a_certain_zero():
    rates = repair_rates([problem(STILL_WRONG, WRONG)] * 30)
    assert rates["second_turn"] == rates["fresh_sample"] == pytest.approx([0, 0, 0.116], abs=1e-3)
    assert rates["difference"] == pytest.approx([0, -0.116, 0.116], abs=1e-3)
