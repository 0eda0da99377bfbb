from dataclasses import replace

import pytest
import torch

from rl.sync.calls import SyncError
from rl.sync.holding import Holding
from rl.sync.manifest import mismatches
from tests.sync.fake_ranks import Cluster, Decoder, FakeEngine, FakeTrainer


def manifests(holders):
    return [Holding(holder.weights()).manifest(holder.dtype) for holder in holders]


def test_every_mismatch_is_listed_before_a_byte_moves():
    trainer = FakeTrainer(Decoder(mlp=24), 0)
    trainer.ties = {}
    trainer.shards[0] = replace(trainer.shards[0], name="0.wq.weight")
    engine = FakeEngine(Decoder(), 0)
    with Cluster([trainer], [engine]) as cluster, pytest.raises(SyncError) as failure:
        cluster.publish(0)
    assert [line.strip() for line in str(failure.value).splitlines()[1:-1]] == [
        "lm_head.weight: not tied in the Trainer, tied to embed_tokens.weight in the Generator",
        "0.down_proj.weight: shape [12, 24] in the Trainer, shape [12, 20] in the Generator",
        "0.gate_proj.weight: shape [24, 12] in the Trainer, shape [20, 12] in the Generator",
        "0.q_proj.weight: the Generator has it, the Trainer does not",
        "0.up_proj.weight: shape [24, 12] in the Trainer, shape [20, 12] in the Generator",
        "0.wq.weight: the Trainer has it, the Generator does not",
    ]
    assert not any(shard.tensor.any() for shard in engine.shards)


def test_different_precisions_are_a_mismatch():
    found = mismatches(
        manifests([FakeTrainer(Decoder(), 0)]),
        manifests([FakeEngine(Decoder(), 0, dtype=torch.float16)]),
    )
    assert len(found) == 14
    assert "norm.weight: bfloat16 in the Trainer, float16 in the Generator" in found


def test_shards_must_cover_each_weight():
    model = Decoder()
    half_trainer, half_engine = FakeTrainer(model, 0, dp=2), FakeEngine(model, 1, tp=2)
    found = mismatches(manifests([half_trainer]), manifests([half_engine]))
    assert "norm.weight: the Trainer's shards leave a gap" in found
    assert "0.o_proj.weight: the Generator's shards leave a gap" in found
    found = mismatches(manifests([half_trainer, FakeTrainer(model, 0)]), manifests([half_engine]))
    assert "norm.weight: the Trainer's shards overlap without being equal" in found


def test_a_replicated_weight_that_one_rank_leaves_out_is_a_mismatch():
    first, second = manifests(FakeEngine(Decoder(), rank, tp=2) for rank in range(2))
    receivers = [first, replace(second, pieces=second.pieces[:-1])]
    found = mismatches(manifests([FakeTrainer(Decoder(), 0)]), receivers)
    assert found == ["norm.weight: missing on Generator ranks [1]"]


def test_weights_that_change_shape_after_the_bind_are_refused():
    with Cluster.of_two_by_two() as cluster:
        cluster.publish(0)
        cluster.trainers[0].shards[0] = replace(cluster.trainers[0].shards[0], offset=(0, 1))
        cluster.trainers[0].train_to = lambda version: None
        with pytest.raises(SyncError, match="Trainer rank 0: its weights changed"):
            cluster.publish(1)
        assert cluster.serves(0)
