import pytest

from rl.loss.batching import build_batch
from rl.training.objective import build_loss
from rl.types import Group, Verdict
from tests.episodes import group_of
from tests.tiny_models import config_of

LOSS = build_loss(config_of(loss={"name": "dr_grpo"}))


def test_only_the_replies_tokens_are_in_the_mask():
    batch = build_batch([group_of(1.0, 0.0)], LOSS)
    assert batch.tokens.tolist() == [1, 2, 9, 1, 2, 9, 9]
    assert batch.sequence_ids.tolist() == [0, 0, 0, 1, 1, 1, 1]
    assert batch.loss_mask.tolist() == [0, 0, 1, 0, 0, 1, 1]
    assert batch.sampler_logprobs.tolist() == [0, 0, -0.5, 0, 0, -0.5, -0.5]


def test_advantages_are_relative_to_the_replys_own_group():
    batch = build_batch([group_of(1.0, 0.0), group_of(10.0, 14.0)], LOSS)
    assert batch.advantages.tolist() == [0.5, -0.5, -2, 2]


def test_what_was_not_judged_is_neither_trained_on_nor_part_of_the_baseline():
    groups = [group_of(1.0, Verdict("not_judged", 0.0), 0.8), Group("lost", [], ["a fault"])]
    assert build_batch(groups, LOSS).advantages.tolist() == pytest.approx([0.1, -0.1])
