import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.config.rollouts import RolloutsConfig
from rl.loss.credit import credit_group, credit_turns
from rl.types import Episode, Group, Verdict
from tests.episodes import group_of


def credits(*rewards, cut_off=False, limit=100, **settings):
    turns = [episode.turns[0] for episode in group_of(*rewards, cut_off=cut_off).episodes]
    return credit_turns(turns, RolloutsConfig(**settings), limit, {})


def test_a_later_improvement_flows_back_with_its_discount():
    assert credits(0.0, 0.2, 1.0, 0.5, discount=0.5) == pytest.approx([0.3, 0.6, 1.0, 0.5])


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=5), st.floats(0, 1))
def test_putting_off_the_best_reply_never_pays(rewards, discount):
    assert credits(*rewards, discount=discount)[0] <= max(rewards) + 1e-9


def test_a_wrong_reply_that_is_then_made_fast_earns_less_than_a_correct_slow_one():
    fast = Verdict("correct", 1.3, parts={"compiles": 0.1, "correct": 0.3, "speed": 0.9})
    assert credits(0.1, fast) == pytest.approx([0.22, 1.3])
    assert credits(0.1, fast, stop_when_correct=False) == pytest.approx([0.58, 1.3])


def test_overlong_replies_are_masked_or_penalised_as_in_dapo():
    assert credits(1.0, cut_off=True, overlong="mask") == [None]
    # The replies have 1 to 10 tokens; the penalty starts after 8.
    found = credits(*[1.0] * 10, limit=10, overlong="penalise", discount=0)
    assert found == pytest.approx([1.0] * 8 + [0.5, 0.0])


def rivals(*episodes, **settings):
    """Each episode is given as its verdicts."""
    turns = ([each.turns[0] for each in group_of(*verdicts).episodes] for verdicts in episodes)
    group = Group("relu", [Episode("relu", *each) for each in enumerate(turns)])
    credited = credit_group(group, RolloutsConfig(**settings), 100)
    return [[credit for _, credit in each] for each in credited.rivals()]


@given(st.floats(0.1, 9), st.floats(0.1, 9), st.floats(0, 1))
def test_failing_first_never_beats_a_correct_rival_under_any_reward(slow, fast, discount):
    wrong, right = Verdict("incorrect", 0.1), Verdict("correct", slow)
    episodes = [wrong, Verdict("correct", fast)], [right], [wrong, wrong]
    [repaired, at_once, never], _ = rivals(*episodes, discount=discount)
    assert never <= repaired <= at_once == slow
    assert repaired == pytest.approx(min(0.1 + discount * (fast - 0.1), slow))


def test_an_unjudged_revision_does_not_undo_the_failure_before_it():
    unjudged = Verdict("not_judged", 0.0)
    assert rivals([1.0], [-1.0, unjudged], [unjudged]) == [[1.0, -1.0]]
