"""Faults in every phase, on every rank. The transport is a stand-in that never waits."""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rl.sync.calls import Commit, Quiesce, SyncError
from rl.types import Request
from tests.generation.versions import token_versions
from tests.sync.fake_ranks import Cluster

SENDERS, RANKS = 2, 4
BEFORE_COMMIT = ["Describe", "Connect", "Quiesce", "Transfer", "Verify"]
PHASES = [*BEFORE_COMMIT, "Commit", "RollBack", "Refuse"]
FAILURES = ["call lost", "reply lost", "call hangs", "reply hangs", "fails halfway"]
HARMLESS = ["repeated", "old calls replayed"]


class Fault(NamedTuple):
    phase: str
    rank: int
    kind: str


class Mailbox:
    """Both ends of a transport that hands the sender's memory to the receiver."""

    def __init__(self, network, link, rank):
        self.network, self.buckets, self.rank = network, link.buckets, rank

    def aim(self, views):
        self.views = views
        if self.rank < SENDERS:
            self.network.offered |= dict(zip(self.buckets, views, strict=True))
        return {}

    def receive(self, parcels):
        for bucket, targets in zip(self.buckets, self.views, strict=True):
            for source, target in zip(self.network.offered[bucket], targets, strict=True):
                target.copy_(source)
            self.network.trip()

    def send(self):
        self.network.trip()

    def close(self):
        pass


class FaultyNetwork:
    """Delivers calls as its faults say, and checks what is served after every one of them."""

    def __init__(self, monkeypatch, staging=True, in_flight=False):
        self.faults, self.offered, self.history, self.tripping = [], {}, defaultdict(list), False
        self.violations = []
        monkeypatch.setattr(
            "rl.sync.sender.open_outlet", lambda link, rank, *_: Mailbox(self, link, rank)
        )
        monkeypatch.setattr(
            "rl.sync.receiver.open_inlet",
            lambda link, rank, *_: Mailbox(self, link, SENDERS + rank),
        )
        self.cluster = Cluster.of_two_by_two(
            in_flight, wrap=self.wrap, deadline=0.005, staging=staging
        )
        for holder in self.cluster.trainers + self.cluster.engines:
            for method in {"weights", "drop_prefix_cache", "refuse"} & set(dir(holder)):
                setattr(holder, method, self.tripwire(getattr(holder, method)))

    def trip(self):
        if self.tripping:
            raise MemoryError("injected")

    def tripwire(self, method):
        return lambda *arguments: self.trip() or method(*arguments)

    def wrap(self, rank, index):
        async def call_rank(call):
            here = (type(call).__name__, index)
            fault = next((fault for fault in self.faults if fault[:2] == here), None)
            kind = fault.kind if fault else ""
            if fault:
                self.faults.remove(fault)
            if kind == "old calls replayed":
                self.replay(index)
            self.history[index].append(call)  # a lost call may still turn up later
            if not kind.startswith("call"):
                reply = self.deliver(index, call, tripping=kind == "fails halfway")
            if kind == "repeated":
                reply = self.deliver(index, call)
            if kind.endswith("lost"):
                raise ConnectionError("injected")
            if kind.endswith("hangs"):
                await asyncio.Event().wait()
            return reply

        return call_rank

    def deliver(self, index, call, tripping=False):
        self.tripping = tripping
        try:
            return self.cluster.ranks[index].end.handle(call)
        finally:
            self.tripping = False
            serving = {e: v for e in self.cluster.engines if (v := e.serving) is not None}
            whole = all(engine.serves(version) for engine, version in serving.items())
            if not whole or len(set(serving.values())) > 1:
                self.violations.append(call)

    def replay(self, index):
        for call in reversed(self.history[index][-8:]):
            with contextlib.suppress(SyncError):
                self.deliver(index, call)

    def publish(self, version, faults=()):
        """Whether it succeeded."""
        self.faults = list(faults)
        try:
            self.cluster.publish(version)
        except SyncError:
            return False
        finally:
            assert not self.violations, "mixed versions were served"
        return True


faults = st.builds(
    Fault, st.sampled_from(PHASES), st.integers(0, RANKS - 1), st.sampled_from(FAILURES + HARMLESS)
)


@settings(max_examples=100)
@given(
    rounds=st.lists(st.tuples(st.lists(faults, max_size=8), st.booleans()), min_size=1, max_size=4),
    staging=st.booleans(),
)
def test_no_run_of_faults_makes_the_generator_serve_mixed_versions(rounds, staging):
    with pytest.MonkeyPatch.context() as monkeypatch:
        network = FaultyNetwork(monkeypatch, staging)
        cluster = network.cluster
        assert network.publish(0)
        for version, (injected, stragglers) in enumerate(rounds, start=1):
            if network.publish(version, injected):
                assert cluster.sync.version == version
            for rank in range(RANKS if stragglers else 0):
                network.replay(rank)
            if cluster.sync.version is not None:
                assert cluster.serves(cluster.sync.version)
        assert network.publish(9)
        assert cluster.serves(9)


@pytest.mark.parametrize("staging", [True, False])
@pytest.mark.parametrize("phase", [*BEFORE_COMMIT, "Commit"])
def test_one_failure_keeps_the_old_version_or_else_refuses(monkeypatch, phase, staging):
    network = FaultyNetwork(monkeypatch, staging)
    cluster = network.cluster
    ranks = range(SENDERS if phase in ("Verify", "Commit") else 0, RANKS)
    for rank, kind in itertools.product(ranks, FAILURES):
        assert network.publish(0)
        if phase in ("Describe", "Connect"):  # only a failure brings on another bind
            assert not network.publish(1, [Fault("Quiesce", 0, "call lost")])
        assert not network.publish(1, [Fault(phase, rank, kind)])
        if phase == "Commit" or (not staging and phase in ("Transfer", "Verify")):
            assert cluster.refuses()
        else:
            assert cluster.serves(0)


class LongReply:
    """Stays in flight on one rank, and notes which version the whole weights were at each token."""

    def __init__(self, generator):
        self.generator, self.held, step = generator, [], generator.engine.step

        def noting_step():
            likeliest_first = [*self.held[-1:], *range(10)]
            self.held.append(next(filter(generator.holds, likeliest_first), "mixed"))
            return step()

        generator.engine.step = noting_step
        generator.advance([Request("long", [1], 0, 10**9, 1.0)])

    def finish(self):
        replies = self.generator.engine._replies
        [(request, tokens)] = replies
        replies[0] = replace(request, max_new_tokens=len(tokens) + 1), tokens
        [completion] = self.generator.advance([])
        return completion


@pytest.mark.parametrize("staging", [True, False])
@pytest.mark.parametrize("phase", PHASES)
def test_a_reply_in_flight_outlives_any_fault_and_each_token_has_one_whole_version(
    monkeypatch, phase, staging
):
    monkeypatch.setattr("rl.generation.generator.STEPS_PER_ADVANCE", 1)
    network = FaultyNetwork(monkeypatch, staging, in_flight=True)
    assert network.publish(0)
    replies = [LongReply(engine) for engine in network.cluster.engines]
    undoing = [Fault("Verify", 2, "reply lost")] if phase in ("RollBack", "Refuse") else []
    for version, kind in enumerate(FAILURES, start=1):
        if phase in ("Describe", "Connect"):
            assert not network.publish(version, [Fault("Quiesce", 0, "call lost")])
        assert not network.publish(version, [*undoing, Fault(phase, 3, kind)])
        assert network.publish(version)
    for reply in replies:
        assert token_versions(reply.finish()) == reply.held
        assert set(reply.held) == set(range(len(FAILURES) + 1))


@pytest.mark.parametrize("kind", HARMLESS)
def test_repeated_and_late_calls_change_nothing(monkeypatch, kind):
    network = FaultyNetwork(monkeypatch)
    everywhere = [Fault(phase, rank, kind) for phase in PHASES for rank in range(RANKS)]
    assert network.publish(0, everywhere)
    assert not network.publish(1, [Fault("Verify", 3, "reply lost"), *everywhere])
    assert network.cluster.serves(0)
    assert network.publish(2, everywhere)
    assert network.cluster.serves(2)


def test_calls_of_an_older_round_or_out_of_turn_are_refused(monkeypatch):
    network = FaultyNetwork(monkeypatch)
    assert network.publish(0) and network.publish(1)
    with pytest.raises(SyncError, match="late quiesce of round 1"):
        network.deliver(2, Quiesce(1, staging=True))
    with pytest.raises(SyncError, match="commit before a verify"):
        network.deliver(2, Commit(3, version=5))
    assert network.cluster.serves(1)


def test_a_rank_that_never_answers_is_named_with_the_deadline(monkeypatch):
    network = FaultyNetwork(monkeypatch)
    network.faults = [Fault("Transfer", 3, "call hangs")]
    with pytest.raises(SyncError, match=r"transfer phase:\s+Generator rank 1: no answer within"):
        network.cluster.publish(0)
    assert network.cluster.refuses()
