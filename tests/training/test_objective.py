"""A loss and advantages of the user's own. The plug-ins are in tests/own_recipe.py."""

import math
import re
from dataclasses import replace

import pytest
import torch

from rl.errors import RunError, UsageError
from rl.loss.batching import build_batch
from rl.loss.credit import with_advantages
from rl.loss.registry import LOSSES
from rl.loss.trial import try_out
from rl.training.objective import build_credit, build_loss, check_objective
from rl.types import Episode, Group, Verdict
from tests.episodes import group_of
from tests.tiny_models import config_of


def own(**names):
    return {key: f"tests.own_recipe:{name}" for key, name in names.items()}


def group_of_turns(*episodes):
    turns = [[each.turns[0] for each in group_of(*rewards).episodes] for rewards in episodes]
    return Group("relu", [Episode("relu", sample, each) for sample, each in enumerate(turns)])


@pytest.mark.parametrize("name", LOSSES)
def test_our_own_losses_pass_the_trial(name):
    loss = build_loss(config_of(loss={"name": name, "kl_weight": 0.1}))
    assert try_out(loss, with_idle_ranks=True) is None


def test_a_users_loss_is_given_the_settings_and_needs_no_reference_by_default():
    config = config_of(loss=own(name="Reinforce") | {"clip_high": 0.3})
    loss = build_loss(config)
    assert (loss.settings.lower_clip, loss.settings.upper_clip) == (0.2, 0.3)
    assert not config.needs_reference
    assert build_batch([group_of(3.0, 1.0)], loss).advantages.tolist() == [1, -1]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"name": "Missing"}, 'has no function "Missing"'),
        ({"name": "not_a_class"}, "must be a subclass of"),
        ({"name": "PolicyLoss"}, "abstract"),
        ({"name": "Detached"}, "it has no gradient"),
        ({"name": "OfTheMicrobatch"}, "depends on how the batch is cut"),
        ({"name": "OneDenominator"}, "denominators() must return"),
        ({"name": "Unguarded"}, "not finite where all rewards are equal"),
        ({"advantages": "not_a_class"}, "must take (episodes)"),
    ],
)
def test_a_recipe_that_could_not_train_is_refused_before_the_run(names, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        check_objective(config_of(loss=own(**names)))


def test_a_users_advantages_are_trained_on_as_they_are():
    config = config_of(loss=own(advantages="by_outcome"))
    unjudged = Verdict("not_judged", 0.0)
    group = build_credit(config)(group_of_turns([0.0, 5.0], [unjudged], [1.0, unjudged]))
    # First turns, then the second turn, which the built-in rule would have no rival for.
    assert build_batch([group], build_loss(config)).advantages.tolist() == [2, -2, 2]
    assert not group.flat and build_credit(config)(group_of(0.5, 0.5)).flat
    assert build_credit(config)(Group("relu", [])).flat


def test_equal_advantages_that_are_not_0_still_teach():
    assert not with_advantages(group_of(1.0, 1.0), torch.ones(2, 1)).flat


def test_a_turn_that_is_masked_stays_so_and_the_user_may_leave_out_others():
    config = config_of(loss=own(advantages="by_outcome"), rollouts={"overlong": "mask"})
    cut_off = replace(group_of(0.0, cut_off=True).episodes[0], sample=1)
    group = build_credit(config)(Group("relu", [*group_of(1.0).episodes, cut_off]))
    assert [each.credits for each in group.episodes] == [[0.5], [None]]
    [[(_, advantage)]] = with_advantages(group_of(1.0, 0.0), [[None], [3]]).rivals()
    assert advantage == 3


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "a list of numbers"),
        ([1.0, 2.0], "a list of numbers"),
        ([[1.0, 2.0], [3.0]], "lists of [2, 1] numbers for episodes of [1, 1] turns"),
        ([[math.nan], [0.0]], "not finite"),
    ],
)
def test_malformed_advantages_end_the_run_with_their_task(returned, message, monkeypatch):
    monkeypatch.setattr("tests.own_recipe.by_outcome", lambda episodes: returned)
    credit = build_credit(config_of(loss=own(advantages="by_outcome")))
    with pytest.raises(RunError, match=f'failed on "relu": .*{re.escape(message)}'):
        credit(group_of(1.0, 0.0))
