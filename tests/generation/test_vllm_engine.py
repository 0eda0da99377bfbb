"""vLLM in the real actors, with all ranks on one GPU. transformers in fp32 is the judge."""

import asyncio
import dataclasses
from fnmatch import filter as matching
from functools import partial

import pytest
import torch

from benchmarks.sync.pair import TEMPERATURE, Workload, start_pair
from benchmarks.sync.random_model import random_model
from rl.config import vllm_arguments
from rl.errors import RunError, UsageError
from rl.generation.generator import STEPS_PER_ADVANCE
from rl.loss.batching import lay_out
from rl.models.truncation import truncate
from rl.runtime.mesh import call_all
from rl.sync.calls import Commit, Connect, Describe, Quiesce, SyncError, Transfer, Verify
from rl.sync.coordinator import WeightSync
from rl.types import WHOLE, Request, Truncation
from tests.generation.versions import logprobs_by_version
from tests.tiny_models import load_plain, write_tokenizer

pytestmark = pytest.mark.gpu

WORK = Workload(prompts=4, samples=4, prompt_tokens=64, reply_tokens=32)
# Longer than vLLM's blocks, so that its prefix cache holds a part.
PROMPT = list(range(100, 170))
# The mean gap that a run allows to bf16.
ROUNDING = 0.1
# Stale weights are then plain to see.
LARGE_RATE = 2e-3


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return partial(random_model, parent=tmp_path_factory.mktemp("models"))


def on_pair(folder, scenario, **layout):
    async def run():
        async with start_pair(folder, **layout) as pair:
            await scenario(pair)

    asyncio.run(run())


async def sample(pair, count=16, truncation=WHOLE, prompt=PROMPT):
    requests = [Request(str(n), prompt, n, 24 + n, TEMPERATURE, truncation) for n in range(count)]
    return await asyncio.gather(*pair.generator.submit(requests))


@torch.no_grad()
def gap_to(plain, replies, truncation=WHOLE):
    gaps = []
    for reply in replies:
        tokens = torch.tensor(reply.tokens)
        logits = plain(torch.tensor([PROMPT + reply.tokens])).logits[0, len(PROMPT) - 1 : -1]
        tempered = truncate(logits, tokens, TEMPERATURE, truncation) / TEMPERATURE
        expected = tempered.log_softmax(-1).gather(1, tokens[:, None])[:, 0]
        gaps.append((expected - torch.tensor(reply.logprobs)).abs())
    return torch.cat(gaps).mean().item()


async def gap_to_trainer(pair):
    batch = await pair.sample(WORK, seed=99)
    return (await pair.gaps(batch))[batch.loss_mask].mean().item()


def cut_logprobs(trainer, batch, truncation):
    return trainer.model.logprobs(batch, TEMPERATURE, truncation)


def faulty_sync(pair, faults):
    """The last Generator rank fails the next call of the kind at the end of `faults`. It has done
    the work by then, but for a commit, which the other ranks thus make alone."""
    trainer, generator = pair.trainer.mesh, pair.generator.mesh

    async def receiver(rank, call):
        if rank < generator.size - 1 or faults[-1:] != [type(call)]:
            return await generator.call(rank, "sync", call)
        if faults.pop() is not Commit:
            await generator.call(rank, "sync", call)
        raise ConnectionError("injected")

    return WeightSync(
        [partial(trainer.call, rank, "sync") for rank in range(trainer.size)],
        [partial(receiver, rank) for rank in range(generator.size)],
        pair.config.sync,
    )


def test_replies_are_drawn_from_the_models_distribution_cut_or_whole(model):
    folder = model("small-qwen3")
    plain = load_plain(folder)

    async def scenario(pair):
        await pair.generator.serve_as_loaded()
        replies = await sample(pair)
        assert [len(each.tokens) for each in replies] == [24 + n for n in range(16)]
        assert {(each.finish_reason, each.policy_version) for each in replies} == {("length", 0)}
        assert len({tuple(each.tokens[:24]) for each in replies}) == 16
        assert gap_to(plain, replies) < ROUNDING

        # vLLM cuts with one kernel below 8 replies, and with another from there on.
        for truncation in (Truncation(top_p=0.5), Truncation(top_k=20), Truncation(0.8, 50)):
            for count in (4, 16):
                replies = await sample(pair, count, truncation)
                assert gap_to(plain, replies, truncation) < ROUNDING < gap_to(plain, replies) / 3

        # A prompt too short to be cached is computed alike each time.
        first, again = [await sample(pair, 1, prompt=PROMPT[:5]) for _ in range(2)]
        assert first[0].tokens == again[0].tokens

        gaps = []
        for truncation in (WHOLE, Truncation(top_p=0.9)):
            replies = await sample(pair, 32, truncation)
            batch = lay_out((PROMPT, each.tokens, each.logprobs, 1.0) for each in replies)
            found = await pair.trainer.mesh.call(0, "probe", cut_logprobs, batch, truncation)
            gaps.append((found - batch.sampler_logprobs)[batch.loss_mask].abs().mean().item())
        print("the Trainer's gap, whole and with top_p = 0.9:", gaps)
        assert gaps[1] < 1.25 * gaps[0]

    on_pair(folder, scenario)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ("small-qwen3", {}),
        ("small-qwen2", {"generator_tp": 2, "dp_shard": 2}),
        ("small-qwen3", {"generator_tp": 2, "tp": 2}),
    ],
    ids=["one rank each", "TP 2 from FSDP 2", "TP 2 from TP 2"],
)
def test_a_failed_sync_is_undone_and_the_next_one_arrives(model, shape, layout):
    folder, faults = model(shape), []
    plain = load_plain(folder)

    async def scenario(pair):
        sync = faulty_sync(pair, faults)
        await sync.publish(0)
        assert gap_to(plain, await sample(pair)) < ROUNDING
        await pair.trainer.step(await pair.sample(WORK, seed=0), LARGE_RATE)

        faults.append(Verify)
        with pytest.raises(SyncError, match="still serves version 0"):
            await sync.publish(1)
        replies, stale = await sample(pair), await gap_to_trainer(pair)
        assert {each.policy_version for each in replies} == {0}
        assert gap_to(plain, replies) < min(ROUNDING, stale / 5)

        await sync.publish(1)
        # The same prompts again, so that a prefix of the old weights would show too.
        assert await gap_to_trainer(pair) < min(ROUNDING, stale / 5)
        assert {each.policy_version for each in await sample(pair)} == {1}

    on_pair(folder, scenario, **layout)


@pytest.mark.parametrize("tp", [1, 2])
def test_replies_go_on_through_failed_and_good_syncs_and_none_reuses_their_prefix(tp, tmp_path):
    folder = random_model("small-qwen3", tmp_path)
    write_tokenizer(folder)  # Without one, the Trainer saves no model.

    def requests(name, count, length):
        return [Request(f"{name}{n}", PROMPT, n, length, TEMPERATURE) for n in range(count)]

    async def scenario(pair):
        generator, faults = pair.generator, []
        sync = faulty_sync(pair, faults)
        await call_all(generator.mesh, "probe", setattr, "in_flight_updates", True)
        await sync.publish(0)
        await pair.trainer.step(await pair.sample(WORK, seed=0), LARGE_RATE)
        await pair.trainer.save_model(tmp_path / "new")
        old, new = load_plain(folder), load_plain(tmp_path / "new")

        # The first failure makes the next sync bind and connect anew.
        phases = (Quiesce, Describe, Connect, Transfer, Verify)
        long = generator.submit(requests("held", 4, STEPS_PER_ADVANCE * (2 * len(phases) + 2)))
        for phase in phases:
            await generator.submit(requests(phase.__name__, 1, 1))[0]
            async with generator.paused():
                assert not any(each.done() for each in long)
                faults.append(phase)
                with pytest.raises(SyncError, match="still serves version 0"):
                    await sync.publish(1)
        long = await asyncio.gather(*long)
        assert {(each.policy_version, each.version_changes) for each in long} == {(0, ())}
        assert gap_to(old, long) < min(ROUNDING, gap_to(new, long) / 5)

        # More than the engine runs at once, so that the last ones wait in it during the sync.
        running = pair.config.generator.max_sequences
        [short] = generator.submit(requests("short", 1, 1))
        long = generator.submit(requests("long", running + 4, 128))
        await short
        async with generator.paused():
            faults.append(Commit)
            with pytest.raises(SyncError, match="refuses to sample"):
                await sync.publish(1)
            for rank in range(tp):
                with pytest.raises(RunError, match="refuses to sample"):
                    await generator.mesh.call(rank, "advance", [], [])
            await sync.publish(1)
        later = await asyncio.gather(*generator.submit(requests("later", 4, 32)))
        long = await asyncio.gather(*long)

        for reply in long[:4]:
            [(at, version)] = reply.version_changes
            assert (reply.policy_version, version) == (0, 1)
            expected = logprobs_by_version([old, new], PROMPT, reply, TEMPERATURE)
            gaps = (expected - torch.tensor(reply.logprobs)).abs()
            assert gaps.mean() < ROUNDING and gaps[at - 1 : at + 1].max() < 3 * ROUNDING
        for fresh in (long[running:], later):
            assert {(each.policy_version, each.version_changes) for each in fresh} == {(1, ())}
            assert gap_to(new, fresh) < min(ROUNDING, gap_to(old, fresh) / 5)

    on_pair(folder, scenario, generator_tp=tp)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ("small-qwen3", {}),
        ("small-qwen2", {"generator_tp": 2, "dp_shard": 2}),
        ("small-qwen3", {"generator_tp": 2, "tp": 2}),
        ("small-qwen3", {"tp": 2}),
    ],
    ids=["one rank each", "TP 2 from FSDP 2", "TP 2 from TP 2", "one rank from TP 2"],
)
def test_bitwise_mode_leaves_no_gap_before_or_after_a_sync(model, shape, layout):
    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs a Hopper GPU")

    async def scenario(pair):
        sync = pair.weight_sync()
        for version in (0, 1):
            await sync.publish(version)
            stats = await pair.trainer.step(await pair.sample(WORK, version), LARGE_RATE)
            assert stats.metrics["logprob/abs_diff_max"] == 0
            assert await gap_to_trainer(pair) > 0

    on_pair(model(shape), scenario, bitwise=True, **layout)


def test_the_arguments_that_we_refuse_or_suggest_are_ones_that_vllm_has():
    from vllm import EngineArgs

    names = [each.name for each in dataclasses.fields(EngineArgs)]
    refused = vllm_arguments._REFUSED | vllm_arguments._REFUSED_IN_BITWISE_MODE
    assert [each for each in " ".join(refused.values()).split() if not matching(names, each)] == []
    suggested = {"attention_backend": "FLASH_ATTN", "disable_custom_all_reduce": True}
    assert vllm_arguments.with_users_arguments({}, suggested, EngineArgs) == suggested
    with pytest.raises(UsageError, match="true or false"):
        vllm_arguments.with_users_arguments({}, {"disable_custom_all_reduce": "no"}, EngineArgs)
