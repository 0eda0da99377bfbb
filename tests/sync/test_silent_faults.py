"""Loads that go wrong without raising, over real gloo."""

from dataclasses import replace

import pytest

from rl.generation.generator import STEPS_PER_ADVANCE
from rl.sync.calls import SyncError
from rl.sync.copier import copier
from rl.types import Request
from tests.sync.fake_ranks import Cluster


@pytest.fixture
def cluster():
    with Cluster.of_two_by_two() as cluster:
        cluster.publish(0)
        assert cluster.serves(0)
        yield cluster


def shard(engine, name):
    return next(shard.tensor for shard in engine.shards if shard.name == f"0.{name}.weight")


def caught(cluster, match):
    with pytest.raises(SyncError, match=f"(?s)verify phase.*{match}.*still serves version 0"):
        cluster.publish(1)
    return cluster.serves(0)


def damage_last_rank(monkeypatch, cluster, damage):
    inlet = cluster.ranks[-1].end._inlet
    receive = inlet.receive
    monkeypatch.setattr(inlet, "receive", lambda parcels: (receive(parcels), damage()))


def test_a_load_that_does_nothing_is_caught(cluster, monkeypatch):
    inlet = cluster.ranks[-1].end._inlet
    monkeypatch.setattr(inlet, "_copies", [lambda: None] * len(inlet._copies))
    assert caught(cluster, "Generator rank 1: the checksums of 14 of its 14")


def test_a_load_into_copies_of_the_parameters_is_caught(cluster, monkeypatch):
    engine = cluster.engines[0]
    live = engine.weights

    def copies():
        return replace(live(), shards=[replace(s, tensor=s.tensor.clone()) for s in live().shards])

    monkeypatch.setattr(engine, "weights", copies)
    assert caught(cluster, "Generator rank 0: the checksums of 14 of its 14")


def test_a_skipped_tensor_is_caught_and_named(cluster, monkeypatch):
    tensor = shard(cluster.engines[1], "down_proj")
    old = tensor.clone()
    damage_last_rank(monkeypatch, cluster, lambda: tensor.copy_(old))
    assert caught(cluster, r"1 of its 14 .*down_proj.weight\[0:12, 10:20\]")


def test_swapped_parts_of_a_fused_weight_are_caught(cluster, monkeypatch):
    k, v = (shard(cluster.engines[1], name) for name in ("k_proj", "v_proj"))
    damage_last_rank(monkeypatch, cluster, lambda: copier([v.clone(), k.clone()], [k, v])())
    assert caught(cluster, "2 of its 14 .*k_proj.*v_proj")


def test_the_shard_of_another_rank_is_caught(cluster, monkeypatch):
    tensor = shard(cluster.engines[1], "q_proj")
    of_rank_0 = dict(cluster.engines[1].model.values(1))["0.q_proj.weight"][:6]
    damage_last_rank(monkeypatch, cluster, lambda: tensor.copy_(of_rank_0))
    assert caught(cluster, "q_proj")


def test_swapped_rows_are_caught(cluster, monkeypatch):
    tensor = shard(cluster.engines[1], "up_proj")
    damage_last_rank(monkeypatch, cluster, lambda: tensor[:2].copy_(tensor[:2].flip(0)))
    assert caught(cluster, "up_proj")


def test_a_stale_prefix_cache_stops_every_rank_until_a_sync_succeeds(cluster, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(cluster.engines[1].engine, "drop_prefix_cache", lambda: None)
        with pytest.raises(SyncError, match=r"(?s)prefix cache .* of version 0.*refuses to sample"):
            cluster.publish(1)
    assert cluster.refuses()
    cluster.publish(2)
    assert cluster.serves(2)


def test_a_reply_in_flight_is_finished_by_the_version_that_began_it(cluster):
    generator = cluster.engines[0]
    assert not generator.advance([Request("long", [1], 0, STEPS_PER_ADVANCE + 1, 1.0)])
    cluster.publish(1)
    assert [(each.id, each.policy_version) for each in generator.advance([])] == [("long", 0)]


def test_a_roll_back_that_does_not_restore_the_old_weights_refuses(cluster, monkeypatch):
    damage_last_rank(monkeypatch, cluster, shard(cluster.engines[1], "o_proj").zero_)
    monkeypatch.setattr("rl.sync.staging.copier", lambda sources, targets: lambda: None)
    with pytest.raises(SyncError, match=r"(?s)not those of version 0.*refuses to sample"):
        cluster.publish(1)
    assert cluster.refuses()


def test_a_sender_that_fails_between_buckets_leaves_the_old_version():
    with Cluster.of_two_by_two(bucket_mib=0.0002) as cluster:
        cluster.publish(0)
        cluster.ranks[1].end._outlet._copies[2] = lambda: 1 / 0
        with pytest.raises(SyncError, match=r"(?s)Trainer rank 1: ZeroDivisionError.*version 0"):
            cluster.publish(1)
        assert cluster.serves(0)
        cluster.publish(2)
        assert cluster.serves(2)
