"""Each actor and its handle, on fake meshes."""

import asyncio
import contextlib
from dataclasses import replace

import pytest
import torch

from rl.config.rollouts import RolloutsConfig
from rl.config.schema import from_tables
from rl.config.tasks import TasksConfig
from rl.controller.episodes import Assignment, EpisodePlayer
from rl.controller.preflight import prepare
from rl.controller.rollouts import Rollouts
from rl.controller.sampling import Sampling
from rl.errors import RunError
from rl.runtime.gpu_owner import GpuOwner
from rl.runtime.mesh import together
from rl.sync.calls import SyncError, Verify
from rl.tasks import level0
from rl.tasks.kernels import KernelTask
from rl.types import Reply, Request
from tests.actors.fake_mesh import fake_actor_group
from tests.generation.versions import logprobs_by_version
from tests.tiny_models import batch_of, load_plain, plain_logprobs, random_pairs
from tests.toy_task import toy_settings


@pytest.fixture
def with_actor_group(tiny_model, tmp_path, single_rank):
    def run(scenario, placement=lambda placement: placement, tasks=None, **sections):
        settings = toy_settings(tiny_model(), tmp_path / "run", **sections)
        plan = prepare(config := from_tables(settings | {"tasks": tasks} if tasks else settings))
        roomy = replace(plan.setup, context_length=1024)
        plan = replace(plan, setup=roomy, placement=placement(plan.placement))

        async def main():
            async with fake_actor_group(config, plan, tmp_path) as roles:
                return await asyncio.wait_for(scenario(roles, plan), 120)

        return asyncio.run(main())

    return run


def requests(name, count=2, length=6):
    # So cold that no reply stops early.
    return [Request(f"{name}{index}", [1, 2, 3], index, length, 0.01) for index in range(count)]


def test_the_generator_refuses_to_sample_before_it_has_weights(with_actor_group):
    async def scenario(roles, plan):
        with pytest.raises(RunError, match="has not been given weights"):
            await together(roles.generator.submit(requests("early")))
        await roles.sync.publish(0)
        return await together(roles.generator.submit(requests("late")))

    assert [len(done.tokens) for done in with_actor_group(scenario)] == [6, 6]


def test_short_replies_come_back_while_long_ones_are_written(with_actor_group):
    async def scenario(roles, plan):
        await roles.sync.publish(0)
        [long], [short] = (
            roles.generator.submit(requests(name, 1, size)) for name, size in (("a", 150), ("b", 3))
        )
        await short
        assert not long.done()
        return await long

    assert len(with_actor_group(scenario).tokens) == 150


def test_cancelling_a_reply_aborts_it_in_the_engine(with_actor_group):
    async def scenario(roles, plan):
        await roles.sync.publish(0)
        [long], [short] = (
            roles.generator.submit(requests(name, 1, size)) for name, size in (("a", 900), ("b", 3))
        )
        await short
        long.cancel()
        async with roles.generator.drained():
            return [
                arguments for _, name, arguments in roles.generator.mesh.calls if name == "advance"
            ]

    advances = with_actor_group(scenario)
    assert advances[-1] == ([], ["a0"]) and len(advances) <= 4


def test_groups_go_to_different_replicas_and_each_stays_on_one(with_actor_group):
    async def scenario(roles, plan):
        await roles.sync.publish(0)
        await together(
            roles.generator.submit(requests("a")) + roles.generator.submit(requests("b"))
        )
        calls = roles.generator.mesh.calls
        return {
            rank: [each.id for each in sent[0]] for rank, name, sent in calls if name == "advance"
        }

    assert with_actor_group(scenario, generator={"replicas": 2}) == {
        0: ["a0", "a1"],
        1: ["b0", "b1"],
    }


def test_no_reply_is_written_by_two_versions(with_actor_group, tiny_model):
    async def scenario(roles, plan):
        await roles.sync.publish(0)
        batch = batch_of(random_pairs())
        own = await roles.trainer.logprobs(batch, 0.8)
        stats = await roles.trainer.step(replace(batch, sampler_logprobs=own), 1e-2)
        before = roles.generator.submit([Request("before", [1, 2], 0, 100, 0.1)])
        while not any(name == "advance" for _, name, _ in roles.generator.mesh.calls):
            await asyncio.sleep(0)
        syncing = asyncio.create_task(roles.sync.publish(stats.policy_version))
        await asyncio.sleep(0)
        during = roles.generator.submit([Request("during", [1, 2], 0, 100, 0.1)])
        return (await together([*before, *during, syncing]))[:2]

    before, during = with_actor_group(scenario, loss={"kl_weight": 0})
    assert (before.policy_version, during.policy_version) == (0, 1)
    old = plain_logprobs(load_plain(tiny_model()), [([1, 2], before.tokens)], 0.1)[2:]
    assert (torch.tensor(before.logprobs) - old).abs().max() < 1e-4
    assert before.logprobs != during.logprobs


def test_a_reply_goes_on_through_a_failed_sync_and_then_under_the_new_weights(
    with_actor_group, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("rl.generation.generator.STEPS_PER_ADVANCE", 4)

    async def scenario(roles, plan):
        mesh, call = roles.generator.mesh, roles.generator.mesh.call

        async def failing_to_verify(rank, endpoint, *arguments):
            if not mended and isinstance(arguments[0], Verify):
                raise ConnectionError("injected")
            return await call(rank, endpoint, *arguments)

        async def short_reply():
            [reply] = await together(roles.generator.submit([Request("short", [1, 2], 0, 3, 0.1)]))
            return reply

        monkeypatch.setattr(mesh, "call", failing_to_verify)
        mended = True
        await roles.sync.publish(0)
        batch = batch_of(random_pairs())
        own = await roles.trainer.logprobs(batch, 0.8)
        await roles.trainer.step(replace(batch, sampler_logprobs=own), 1e-2)
        await roles.trainer.save_model(tmp_path / "new")
        mended = False
        [long] = roles.generator.submit([Request("long", [1, 2], 0, 200, 0.1)])
        replies = [await short_reply()]
        with pytest.raises(SyncError, match="still serves version 0"):
            await roles.sync.publish(1)
        replies.append(await short_reply())
        mended = True
        await roles.sync.publish(1)
        assert not long.done()
        return [*replies, await short_reply(), await long]

    rollouts = {"max_staleness": 1, "in_flight_updates": True}
    replies = with_actor_group(scenario, loss={"kl_weight": 0}, rollouts=rollouts)
    assert [each.policy_version for each in replies] == [0, 0, 1, 0]
    assert [version for _, version in replies[-1].version_changes] == [1]
    models = [load_plain(tiny_model()), load_plain(tmp_path / "new")]
    for reply in replies:
        expected = logprobs_by_version(models, [1, 2], reply, 0.1)
        assert (torch.tensor(reply.logprobs) - expected).abs().max() < 1e-4


def test_the_reference_model_stays_at_the_start_while_the_trainer_moves(
    with_actor_group, tiny_model
):
    async def scenario(roles, plan):
        batch = await roles.reference.annotate(batch_of(random_pairs()))
        await roles.trainer.step(replace(batch, sampler_logprobs=batch.reference_logprobs), 1e-2)
        return (
            await roles.reference.annotate(batch)
        ).reference_logprobs, await roles.trainer.logprobs(batch, 0.8)

    reference, trained = with_actor_group(scenario)
    start = plain_logprobs(load_plain(tiny_model()), random_pairs(), 0.8)
    assert (reference - start).abs().max() < 1e-4 and (trained - start).abs().max() > 0.1


def test_the_trainer_passes_over_a_batch_with_nothing_in_it(with_actor_group):
    async def scenario(roles, plan):
        return await roles.trainer.step(await roles.reference.annotate(batch_of([])), 1e-2)

    stats = with_actor_group(scenario)
    assert (stats.policy_version, stats.metrics) == (1, {})


def test_the_scorer_gives_a_tasks_verdict(with_actor_group):
    async def scenario(roles, plan):
        return await together(roles.scorer.score("one", Reply(text)) for text in ("ab", "a1"))

    assert [(each.status, each.reward) for each in with_actor_group(scenario)] == [
        ("correct", 1),
        ("incorrect", 0.5),
    ]


def test_a_problem_made_after_the_start_is_checked_played_and_scored(with_actor_group):
    known = level0.problems()[0]
    source = known.source.replace(level0.expression_of(known), "x * 7 + 5")
    made = replace(known, id="made", source=source)

    async def scenario(roles, plan):
        assert list(plan.tasks) == [known.id]
        await roles.generator.serve_as_loaded()
        unfit = await roles.scorer.unfit({"made": made, "broken": replace(made, source="1 / 0")})
        player = EpisodePlayer.of(plan, roles, Sampling(2, 1.0, 4))
        [group] = await player.play([Assignment("late", "made", KernelTask(made, TasksConfig()))])
        right = Reply(level0.kernel_body("x * 7 + 5"))
        verdicts = await together(roles.scorer.score(each, right) for each in (made, known))
        return unfit, group, plan.chat, verdicts

    unfit, group, chat, verdicts = with_actor_group(scenario, tasks={"ids": [known.id]})
    assert list(unfit) == ["broken"]
    assert (len(group.judged), group.faults) == (2, [])
    assert "y = x * 7 + 5" in chat.decode(group.episodes[0].turns[0].prompt)
    assert [each.status for each in verdicts] == ["correct", "incorrect"]


def test_a_scorer_fault_costs_its_episode_and_is_never_a_verdict(with_actor_group):
    async def scenario(roles, plan):
        await roles.sync.publish(0)
        player = EpisodePlayer.of(plan, roles, Sampling(8, 0.8, 12))

        def batch(step, *ids):
            tasks = {id: plan.tasks[id] for id in ids}
            return Rollouts(player, tasks, lambda group: group, RolloutsConfig(), 2).next_batch(
                step, 2, print
            )

        groups = await batch(1, "one", "two")
        with pytest.raises(RunError, match="failed on every reply of step 2: the judge fell over"):
            await batch(2, "two")
        return {group.task: (len(group.episodes), len(group.faults)) for group in groups}

    reward = {"function": "tests.toy_task:faulty_for_two"}
    assert with_actor_group(scenario, reward=reward) == {"one": (8, 0), "two": (0, 8)}


def test_no_role_works_on_a_shared_gpu_while_the_scorer_has_it(
    with_actor_group, tmp_path, monkeypatch
):
    monkeypatch.setattr("rl.runtime.rank.RankContext.working", lambda _: contextlib.nullcontext())

    def on_one_gpu(placement):
        return replace(placement, gpus=dict.fromkeys(placement.ranks, (0,)))

    async def scenario(roles, plan):
        await roles.sync.publish(0)
        batch = batch_of(random_pairs())
        meshes = (roles.generator.mesh, roles.trainer.mesh, roles.reference.mesh)
        calls = [len(mesh.calls) for mesh in meshes]
        with GpuOwner(tmp_path).scorer_turn():
            work = [roles.reference.annotate(batch), roles.trainer.logprobs(batch, 1.0)]
            work += [*roles.generator.submit(requests("a")), roles.sync.publish(1)]
            waiting = asyncio.ensure_future(together(work))
            await asyncio.sleep(0.2)
            assert [len(mesh.calls) for mesh in meshes] == calls
        await waiting
        assert all(len(mesh.calls) > count for mesh, count in zip(meshes, calls, strict=True))

    with_actor_group(scenario, placement=on_one_gpu)
