"""From scripted times to advantages, through the Scorer's own reward."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.config.rollouts import RolloutsConfig
from rl.config.scoring import REWARD_PRESETS, RewardConfig
from rl.config.training import LossConfig
from rl.loss.batching import build_batch
from rl.loss.credit import credit_group
from rl.loss.grpo import GRPO
from rl.scoring.outcome import Duration, Outcome, ShapeTiming
from rl.scoring.reward import reward_parts
from rl.scoring.stored_timings import timing_details
from rl.types import Verdict
from tests.episodes import group_of

WRONG = Verdict("incorrect", 0.1, parts={"compiles": 0.1, "correct": 0.0, "speed": 0.0})


def timed(speedup, spread=0.0, preset="log_speedup", spoiled=None):
    own, eager = Duration(1e-4 / speedup, spread, 6), Duration(1e-4, 0.0, 21)
    timing = ShapeTiming("", own, {"eager": eager}, 0.5, 1.0, spoiled)
    outcome = Outcome("correct", launched=True, timings=(timing,))
    parts, details = reward_parts(outcome, RewardConfig(), preset), timing_details(outcome, "eager")
    reward = round(sum(parts.values()), 12)
    return Verdict("correct", reward, "", outcome.speedup("eager"), parts, details=details)


def credited(*verdicts):
    return credit_group(group_of(*verdicts), RolloutsConfig(), 100)


def advantages(*verdicts):
    return build_batch([credited(*verdicts)], GRPO(LossConfig(), 100)).advantages.tolist()


@pytest.mark.parametrize("preset", REWARD_PRESETS)
@pytest.mark.parametrize("around", [0.5, 1.005, 2.0])
def test_noise_alone_gives_no_advantage_even_divided_by_its_deviation(preset, around):
    verdicts = [timed(around * each, preset=preset) for each in (0.993, 1.0, 1.002, 1.011)]
    assert advantages(*verdicts) == [0, 0, 0, 0]
    assert credited(*verdicts).flat


def test_a_difference_counts_unless_the_times_were_too_unsteady_to_show_it():
    assert advantages(timed(0.5), timed(0.52)) == pytest.approx([-(0.5**0.5), 0.5**0.5], abs=1e-3)
    assert advantages(timed(0.5, spread=0.03), timed(0.52)) == [0, 0]
    assert advantages(timed(0.5, spread=9.0), timed(0.56))[0] < 0


@given(st.lists(st.floats(0.001, 3), min_size=2, max_size=8), st.sampled_from(REWARD_PRESETS))
def test_near_times_tie_faster_is_never_worse_and_wrong_is_worst(speedups, preset):
    group = credited(WRONG, *(timed(each, preset=preset) for each in sorted(speedups)))
    wrong, *credits = (each.credits[0] for each in group.episodes)
    assert wrong < credits[0]
    for (slow, less), (fast, more) in itertools.pairwise(
        zip(sorted(speedups), credits, strict=True)
    ):
        assert less == more if fast < 1.02 * slow else less <= more + 1e-12


def test_a_spoiled_time_ranks_with_the_slowest_correct_reply():
    wrong, spoiled, slow, fast = advantages(WRONG, timed(9, spoiled="crowded"), timed(1), timed(2))
    assert wrong < spoiled == slow < fast


def test_a_slow_reply_gains_nothing_by_spoiling_its_own_time():
    slow, fast = advantages(timed(0.1, spoiled="belied"), timed(2))
    assert slow < fast


def test_the_stored_rewards_stay_as_they_were_paid():
    verdicts = timed(2), timed(2.01)
    assert tuple(each.turns[0].verdict for each in credited(*verdicts).episodes) == verdicts
