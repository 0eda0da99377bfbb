"""No layout and no microbatch size changes the result. On real Monarch processes."""

import asyncio
import contextlib
import math
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
import torch

from rl.actors.generator_handle import GeneratorHandle
from rl.actors.sync_handle import SyncHandle
from rl.actors.trainer import TrainerHandle
from rl.config.training import TrainerConfig
from rl.models.architecture import read_architecture
from rl.models.experts import unstacked
from rl.runtime.mesh import call_all, together
from rl.runtime.monarch_mesh import MonarchMesh
from rl.runtime.placement import place
from rl.runtime.rank import plan_ranks
from rl.training.export import weights_in
from tests.actors.inspected import InspectedGenerator, InspectedTrainer
from tests.tiny_models import (
    batch_of,
    config_of,
    load_plain,
    plain_logprobs,
    random_pairs,
    setup_of,
    write_lopsided_mixture,
)

LAYOUTS = {
    "microbatches of one sequence": {"microbatch_tokens": 1},
    "FSDP 2": {"dp_shard": 2, "microbatch_tokens": 60},
    "FSDP 3, uneven": {"dp_shard": 3},
    "TP 2": {"tp": 2},
    "FSDP 2 x TP 2": {"dp_shard": 2, "tp": 2, "microbatch_tokens": 45},
    "HSDP 2 x 2": {"dp_replicate": 2, "dp_shard": 2, "activation_checkpointing": True},
    "FSDP 2 x TP 2, trainer.compile": {"dp_shard": 2, "tp": 2, "compile": True},
    "2 replicas x TP 2": {"dp_replicate": 2, "tp": 2},
}
# Between them: ties and none, biases, and the Q and K norms.
VARIANTS = ["qwen2", "qwen3"]
EXPERT_LAYOUTS = {
    "EP 2": {"dp_shard": 2, "ep": 2, "microbatch_tokens": 60},
    "EP 2 in FSDP 4, uneven": {"dp_shard": 4, "ep": 2, "activation_checkpointing": True},
    "2 replicas x EP 2": {"dp_replicate": 2, "dp_shard": 2, "ep": 2},
}

SHARED_KEYS = ("dp_shard", "dp_replicate", "tp", "ep", "microbatch_tokens")


@dataclass
class FirstRanks:
    mesh: MonarchMesh
    size: int

    async def call(self, *arguments):
        return await self.mesh.call(*arguments)


@pytest.fixture(scope="module")
def processes():
    variables = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    # That leaves trainer.compile its recomputation, and saves Inductor's minute of C++.
    variables["TORCH_COMPILE_DISABLE"] = "1"
    trainer = MonarchMesh("trainer", InspectedTrainer, [variables] * 4, timeout=300)
    generator = MonarchMesh("generator", InspectedGenerator, [variables], timeout=300)
    asyncio.run(together([trainer.attach(), generator.attach()]))
    yield {"trainer": trainer, "generator": generator}
    asyncio.run(together([trainer.stop(), generator.stop()]))


async def exercise(processes, folder, layout, scratch, checkpoint=None):
    """Gradients of a batch and of a batch too small to go round, then a step and a sync."""
    reference = {key: value for key, value in layout.items() if key in SHARED_KEYS}
    config, setup = (
        config_of(run={"max_logprob_gap": 0.1}, trainer=layout, reference=reference),
        setup_of(folder),
    )
    placement = place(config, "cpu")
    meshes = {role: FirstRanks(mesh, placement.ranks[role]) for role, mesh in processes.items()}
    await together(
        mesh.call(context.index, "start", context, config, setup)
        for role, mesh in meshes.items()
        for context, _ in plan_ranks(config, placement, role, scratch)
    )
    trainer = TrainerHandle(meshes["trainer"], contextlib.nullcontext)
    generator = GeneratorHandle(meshes["generator"], 1, contextlib.nullcontext)

    async def ask(endpoint, *arguments):
        return (await call_all(trainer.mesh, endpoint, *arguments))[0]

    found, plain = SimpleNamespace(gradients=[]), load_plain(folder)
    for pairs in (random_pairs()[:1], random_pairs()):
        logprobs = plain_logprobs(plain, pairs, 1.0).detach()
        batch = replace(
            batch_of(pairs), sampler_logprobs=logprobs + 0.01, reference_logprobs=logprobs * 1.1
        )
        found.gradients.append(await ask("gradients", batch))
    found.reference_error = (await ask("as_reference", config, setup, batch) - logprobs).abs().max()
    found.stats = await trainer.step(batch, 1e-2)
    await SyncHandle(config.sync, trainer, generator, contextlib.nullcontext).publish(1)
    found.trained = await ask("whole_weights")
    found.served = await generator.mesh.call(0, "live_weights")
    found.checkpoint = scratch / "checkpoint"
    await trainer.begin_checkpoint(found.checkpoint)
    await trainer.finish_checkpoint()
    await trainer.save_model(scratch / "model")
    found.saved = dict(load_plain(scratch / "model").named_parameters())
    if checkpoint:
        await trainer.load_checkpoint(checkpoint, 1)
        found.loaded = await ask("whole_weights")
    await call_all(generator.mesh, "close")
    await ask("leave")
    return found


@pytest.fixture(scope="module", params=VARIANTS)
def one_rank(request, processes, tiny_model, tmp_path_factory):
    folder = tiny_model(request.param)
    return folder, asyncio.run(exercise(processes, folder, {}, tmp_path_factory.mktemp("one")))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_learns_syncs_and_saves_as_one_rank_does(processes, one_rank, layout, tmp_path):
    folder, expected = one_rank
    found = asyncio.run(exercise(processes, folder, LAYOUTS[layout], tmp_path, expected.checkpoint))
    for (metrics, gradients), (wanted_metrics, wanted) in zip(
        found.gradients, expected.gradients, strict=True
    ):
        assert metrics == pytest.approx(wanted_metrics, rel=1e-5)
        torch.testing.assert_close(gradients, wanted, rtol=1e-5, atol=5e-7)
    assert found.stats.metrics["grad_norm"] == pytest.approx(
        expected.stats.metrics["grad_norm"], rel=1e-5
    )
    assert found.reference_error < 1e-4

    start = dict(load_plain(folder).named_parameters())
    assert not any(torch.equal(found.trained[name], start[name]) for name in start)
    for result in (found, expected):
        torch.testing.assert_close(result.served, result.trained, rtol=0, atol=0)
        torch.testing.assert_close(result.saved, result.trained, rtol=0, atol=0)
    torch.testing.assert_close(found.loaded, expected.trained, rtol=0, atol=0)


def test_lora_learns_and_is_merged_alike_on_one_rank_and_on_four(processes, tiny_model, tmp_path):
    results = []
    for name, layout in (("one", {}), ("four", {"dp_shard": 2, "tp": 2})):
        (tmp_path / name).mkdir()
        layout = {**layout, "lora_rank": 4}
        results.append(asyncio.run(exercise(processes, tiny_model(), layout, tmp_path / name)))
    expected, found = results
    torch.testing.assert_close(
        found.gradients[1][1], expected.gradients[1][1], rtol=1e-5, atol=2e-6
    )
    torch.testing.assert_close(found.served, expected.served, rtol=0, atol=1e-4)
    torch.testing.assert_close(found.served, found.saved, rtol=0, atol=1e-6)


def as_stored(parameters):
    return dict(each for parameter in parameters.items() for each in unstacked(*parameter))


def plain_gradients(folder, pairs):
    """By transformers, of GRPO on the batch that `exercise` makes."""
    plain, batch = load_plain(folder), batch_of(pairs)
    logprobs = plain_logprobs(plain, pairs, 1.0)[batch.loss_mask]
    replies, gap = batch.sequence_ids[batch.loss_mask], 1.1 * logprobs.detach() - logprobs
    terms = 0.04 * (gap.exp() - gap - 1) - math.exp(-0.01) * batch.advantages[replies] * logprobs
    (terms / replies.bincount()[replies] / len(pairs)).sum().backward()
    return {name: weight.grad for name, weight in plain.named_parameters()}


@pytest.fixture(scope="module")
def mixture(processes, tmp_path_factory):
    folder = write_lopsided_mixture(tmp_path_factory.mktemp("mixture"))
    return folder, asyncio.run(exercise(processes, folder, {}, tmp_path_factory.mktemp("one")))


@pytest.mark.parametrize("layout", EXPERT_LAYOUTS)
def test_spread_experts_learn_as_in_transformers_even_where_a_rank_gets_no_token(
    processes, mixture, layout, tmp_path
):
    folder, alone = mixture
    layout = EXPERT_LAYOUTS[layout]
    found = asyncio.run(exercise(processes, folder, layout, tmp_path, alone.checkpoint))
    wanted = [plain_gradients(folder, pairs) for pairs in (random_pairs()[:1], random_pairs())]
    used = [wanted[1][f"model.layers.{n}.mlp.experts.down_proj"].any(dim=(1, 2)) for n in (0, 2)]
    assert [each.sum() for each in used] == [6, 2] and used[1][:2].all()
    norm = torch.nn.utils.get_total_norm(wanted[1].values()).item()
    for result in (found, alone):
        gradients = [each for _, each in result.gradients]
        torch.testing.assert_close(gradients, wanted, rtol=1e-4, atol=1e-6)
        assert result.stats.metrics["grad_norm"] == pytest.approx(norm, rel=1e-5)
        assert result.reference_error < 1e-4

    exported = dict(weights_in(found.checkpoint, read_architecture(folder), TrainerConfig()))
    for weights in (found.served, found.saved, exported):
        torch.testing.assert_close(as_stored(weights), found.trained, rtol=0, atol=0)
    torch.testing.assert_close(found.loaded, alone.trained, rtol=0, atol=0)


def test_lora_learns_through_spread_experts(processes, mixture, tmp_path_factory):
    def run(layout):
        scratch = tmp_path_factory.mktemp("lora")
        return asyncio.run(exercise(processes, mixture[0], layout | {"lora_rank": 4}, scratch))

    alone, found = run({}), run({"dp_shard": 2, "ep": 2, "activation_checkpointing": True})
    torch.testing.assert_close(found.gradients[1][1], alone.gradients[1][1], rtol=1e-5, atol=2e-6)
    torch.testing.assert_close(found.served, found.saved, rtol=0, atol=1e-6)
