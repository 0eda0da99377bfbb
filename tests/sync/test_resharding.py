import asyncio
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rl.sync.coordinator import WeightSync
from rl.sync.holding import Holding
from rl.sync.plan import plan_buckets
from tests.sync.fake_ranks import Cluster, Decoder, FakeEngine, FakeTrainer


@settings(max_examples=12)
@given(
    hsdp=st.integers(1, 2),
    dp=st.integers(1, 3),
    trainer_tp=st.sampled_from([1, 2]),
    engine_tp=st.sampled_from([1, 2, 4]),
    replicas=st.integers(1, 2),
    vocabulary=st.sampled_from([1, 13, 32]),
    bucket_bytes=st.sampled_from([40, 300, 2**20]),
    dtype=st.sampled_from([torch.bfloat16, torch.float32]),
)
def test_any_trainer_layout_fills_any_engine_layout(
    hsdp, dp, trainer_tp, engine_tp, replicas, vocabulary, bucket_bytes, dtype
):
    model = Decoder(vocabulary=vocabulary)
    ranks = range(hsdp * dp * trainer_tp)
    trainers = [FakeTrainer(model, rank, dp, trainer_tp, dtype) for rank in ranks]
    engines = [FakeEngine(model, rank, engine_tp, dtype) for rank in range(engine_tp * replicas)]
    with Cluster(trainers, engines, bucket_mib=bucket_bytes / 2**20) as cluster:
        for version in (0, 1):
            report = cluster.publish(version)
            assert cluster.serves(version)
    assert report.transport == "gloo"
    assert report.bytes == sum(shard.tensor.nbytes for e in engines for shard in e.shards)


@pytest.mark.parametrize("bucket_size", [5, 100, 10**6])
def test_buckets_are_bounded_and_replicas_share_the_sending(bucket_size):
    model = Decoder(layers=4)
    senders = [Holding(FakeTrainer(model, r, dp=2).weights()).manifest() for r in range(4)]
    receivers = [Holding(FakeEngine(model, r, tp=2).weights()).manifest() for r in range(2)]
    buckets = plan_buckets(senders, receivers, bucket_size)
    assert all(0 < bucket.size <= bucket_size for bucket in buckets)
    sent = [sum(b.size for b in buckets if b.sender == rank) for rank in range(4)]
    assert max(sent) < 1.2 * min(sent)


def test_weights_that_moved_in_memory_are_followed():
    with Cluster.of_two_by_two() as cluster:
        cluster.publish(0)
        cluster.engines[0].reallocate()
        trainer = cluster.trainers[1]
        trainer.shards = [replace(shard, tensor=shard.tensor.clone()) for shard in trainer.shards]
        cluster.publish(1)
        assert cluster.serves(1)


def test_a_new_coordinator_takes_over_the_same_ranks():
    with Cluster.of_two_by_two() as cluster:
        for version in range(3):
            cluster.publish(version)
        successor = WeightSync(cluster.ranks[:2], cluster.ranks[2:], cluster.settings)
        for trainer in cluster.trainers:
            trainer.train_to(3)
        asyncio.run(successor.publish(3))
        assert cluster.serves(3)
