"""Each actor and its handle, on fake meshes."""

import asyncio
import contextlib
from dataclasses import replace

import pytest
import torch

from rl.actors.gpu_owner import GpuOwner
from rl.actors.mesh import together
from rl.config.schema import from_tables
from rl.errors import RunError
from rl.preflight import prepare
from rl.rollouts import Rollouts
from rl.types import Reply, Request
from tests.actors.fake_mesh import fake_team
from tests.tiny_models import batch_of, load_plain, plain_logprobs, random_pairs
from tests.toy_task import toy_settings


@pytest.fixture
def with_team(tiny_model, tmp_path, single_rank):
    def run(scenario, placement=lambda placement: placement, **sections):
        plan = prepare(from_tables(toy_settings(tiny_model(), tmp_path / "run", **sections)))
        roomy = replace(plan.setup, context_length=1024)
        plan = replace(plan, setup=roomy, placement=placement(plan.placement))

        async def main():
            async with fake_team(plan, tmp_path) as team:
                return await asyncio.wait_for(scenario(team, plan), 120)

        return asyncio.run(main())

    return run


def requests(name, count=2, length=6):
    # So cold that no reply stops early.
    return [Request(f"{name}{index}", [1, 2, 3], index, length, 0.01) for index in range(count)]


def test_the_generator_refuses_to_sample_before_it_has_weights(with_team):
    async def scenario(team, plan):
        with pytest.raises(RunError, match="has not been given weights"):
            await together(team.generator.submit(requests("early")))
        await team.sync.publish(0)
        return await together(team.generator.submit(requests("late")))

    assert [len(done.tokens) for done in with_team(scenario)] == [6, 6]


def test_short_replies_come_back_while_long_ones_are_written(with_team):
    async def scenario(team, plan):
        await team.sync.publish(0)
        [long], [short] = (
            team.generator.submit(requests(name, 1, size)) for name, size in (("a", 150), ("b", 3))
        )
        await short
        assert not long.done()
        return await long

    assert len(with_team(scenario).tokens) == 150


def test_cancelling_a_reply_aborts_it_in_the_engine(with_team):
    async def scenario(team, plan):
        await team.sync.publish(0)
        [long], [short] = (
            team.generator.submit(requests(name, 1, size)) for name, size in (("a", 900), ("b", 3))
        )
        await short
        long.cancel()
        async with team.generator.drained():
            return [
                arguments for _, name, arguments in team.generator.mesh.calls if name == "advance"
            ]

    advances = with_team(scenario)
    assert advances[-1] == ([], ["a0"]) and len(advances) <= 4


def test_groups_go_to_different_replicas_and_each_stays_on_one(with_team):
    async def scenario(team, plan):
        await team.sync.publish(0)
        await together(team.generator.submit(requests("a")) + team.generator.submit(requests("b")))
        calls = team.generator.mesh.calls
        return {
            rank: [each.id for each in sent[0]] for rank, name, sent in calls if name == "advance"
        }

    assert with_team(scenario, generator={"replicas": 2}) == {0: ["a0", "a1"], 1: ["b0", "b1"]}


def test_no_reply_is_written_by_two_versions(with_team, tiny_model):
    async def scenario(team, plan):
        await team.sync.publish(0)
        batch = batch_of(random_pairs())
        own = await team.trainer.logprobs(batch, 0.8)
        stats = await team.trainer.step(replace(batch, sampler_logprobs=own), 1e-2)
        before = team.generator.submit([Request("before", [1, 2], 0, 100, 0.1)])
        while not any(name == "advance" for _, name, _ in team.generator.mesh.calls):
            await asyncio.sleep(0)
        syncing = asyncio.create_task(team.sync.publish(stats.policy_version))
        await asyncio.sleep(0)
        during = team.generator.submit([Request("during", [1, 2], 0, 100, 0.1)])
        return (await together([*before, *during, syncing]))[:2]

    before, during = with_team(scenario, loss={"kl_weight": 0})
    assert (before.policy_version, during.policy_version) == (0, 1)
    old = plain_logprobs(load_plain(tiny_model()), [([1, 2], before.tokens)], 0.1)[2:]
    assert (torch.tensor(before.logprobs) - old).abs().max() < 1e-4
    assert before.logprobs != during.logprobs


def test_the_reference_model_stays_at_the_start_while_the_trainer_moves(with_team, tiny_model):
    async def scenario(team, plan):
        batch = await team.reference.annotate(batch_of(random_pairs()))
        await team.trainer.step(replace(batch, sampler_logprobs=batch.reference_logprobs), 1e-2)
        return (
            await team.reference.annotate(batch)
        ).reference_logprobs, await team.trainer.logprobs(batch, 0.8)

    reference, trained = with_team(scenario)
    start = plain_logprobs(load_plain(tiny_model()), random_pairs(), 0.8)
    assert (reference - start).abs().max() < 1e-4 and (trained - start).abs().max() > 0.1


def test_the_trainer_passes_over_a_batch_with_nothing_in_it(with_team):
    async def scenario(team, plan):
        return await team.trainer.step(await team.reference.annotate(batch_of([])), 1e-2)

    stats = with_team(scenario)
    assert (stats.policy_version, stats.metrics) == (1, {})


def test_the_scorer_gives_a_tasks_verdict(with_team):
    async def scenario(team, plan):
        return await together(team.scorer.score("one", Reply(text)) for text in ("ab", "a1"))

    assert [(each.status, each.reward) for each in with_team(scenario)] == [
        ("correct", 1),
        ("incorrect", 0.5),
    ]


def test_a_scorer_fault_costs_its_episode_and_is_never_a_verdict(with_team):
    async def scenario(team, plan):
        await team.sync.publish(0)
        groups = await Rollouts(
            plan, ["one", "two"], team.generator, team.scorer, print
        ).next_batch(1, 2)
        with pytest.raises(RunError, match="failed on every reply of step 2: the judge fell over"):
            await Rollouts(plan, ["two"], team.generator, team.scorer, print).next_batch(2, 2)
        return {group.task: (len(group.episodes), len(group.faults)) for group in groups}

    reward = {"function": "tests.toy_task:faulty_for_two"}
    assert with_team(scenario, reward=reward) == {"one": (8, 0), "two": (0, 8)}


def test_no_role_works_on_a_shared_gpu_while_the_scorer_has_it(with_team, tmp_path, monkeypatch):
    monkeypatch.setattr("rl.actors.rank.RankContext.working", lambda _: contextlib.nullcontext())

    def on_one_gpu(placement):
        return replace(placement, gpus=dict.fromkeys(placement.ranks, (0,)))

    async def scenario(team, plan):
        await team.sync.publish(0)
        batch = batch_of(random_pairs())
        meshes = (team.generator.mesh, team.trainer.mesh, team.reference.mesh)
        calls = [len(mesh.calls) for mesh in meshes]
        with GpuOwner(tmp_path).scorer_turn():
            work = [team.reference.annotate(batch), team.trainer.logprobs(batch, 1.0)]
            work += [*team.generator.submit(requests("a")), team.sync.publish(1)]
            waiting = asyncio.ensure_future(together(work))
            await asyncio.sleep(0.2)
            assert [len(mesh.calls) for mesh in meshes] == calls
        await waiting
        assert all(len(mesh.calls) > count for mesh, count in zip(meshes, calls, strict=True))

    with_team(scenario, placement=on_one_gpu)
