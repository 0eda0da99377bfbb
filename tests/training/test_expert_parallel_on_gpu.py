"""Tokens exchanged through NCCL, and grouped products in bf16. All ranks share one GPU."""

import os
from dataclasses import replace
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from rl.training.operations import Operations
from rl.training.tensor_parallel import whole
from rl.training.trainer import Trainer
from tests.tiny_models import (
    batch_of,
    config_of,
    load_plain,
    plain_logprobs,
    random_pairs,
    setup_of,
    write_lopsided_mixture,
)

pytestmark = pytest.mark.gpu


def trainer_of(folder, **layout):
    settings = {"dp_shard": dist.get_world_size(), "microbatch_tokens": 400, **layout}
    config = config_of(loss={"name": "dapo"}, trainer=settings)
    return Trainer(config, setup_of(folder, "cuda", 1024), Operations())


def learn(trainer, pairs):
    batch = batch_of(pairs)
    batch = replace(batch, sampler_logprobs=trainer.model.logprobs(batch, 1.0))
    trainer.accumulate_gradients(batch)
    gradients = {name: whole(weight.grad) for name, weight in trainer.model.learnt().items()}
    norm = torch.nn.utils.get_total_norm(gradients.values()).item()
    assert trainer.optimiser.gradient_norm() == pytest.approx(norm, rel=1e-4)
    trainer.optimiser.forget_gradients()
    return batch, gradients


def as_rank(rank, ranks, scratch):
    os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    torch.cuda.set_device(0)
    store, folder = dist.FileStore(str(scratch / "store"), ranks), scratch / "start"
    dist.init_process_group(
        "nccl", store=store, rank=rank, world_size=ranks, timeout=timedelta(seconds=120)
    )
    gathering = trainer_of(folder)
    spread = trainer_of(folder, ep=2, activation_checkpointing=ranks > 2)
    # The first batch is too small to go round.
    for pairs in (random_pairs(scale=8)[:1], random_pairs(scale=8)):
        (expected, wanted), (batch, found) = learn(gathering, pairs), learn(spread, pairs)
        assert (batch.sampler_logprobs - expected.sampler_logprobs).abs().mean() < 2e-3
        for name in wanted:
            assert (found[name] - wanted[name]).norm() < 0.03 * wanted[name].norm(), name
        for gradients in (found, wanted):
            assert not gradients["model.layers.2.mlp.experts.gate_up_proj"][2:].any()

    with torch.no_grad():
        exact, rounded = (
            plain_logprobs(load_plain(folder).to("cuda", dtype), pairs, 1.0).cpu()
            for dtype in (torch.float32, torch.bfloat16)
        )
    assert (batch.sampler_logprobs - exact).abs().mean() < 2 * (rounded - exact).abs().mean()

    spread.step(batch, 1e-3)
    spread.save_checkpoint(scratch / "checkpoint")
    gathering.load_checkpoint(scratch / "checkpoint", policy_version=1)
    trained = dict(spread.model.whole_weights())
    torch.testing.assert_close(dict(gathering.model.whole_weights()), trained, rtol=0, atol=0)
    for shard in spread.weights().shards:
        assert torch.equal(shard.tensor, trained[shard.name][shard.region]), shard.name
    dist.destroy_process_group()


@pytest.mark.parametrize("ranks", [2, 4])
def test_spread_experts_learn_as_gathered_ones_do(tmp_path, ranks):
    sizes = {"hidden_size": 128, "head_dim": 32, "moe_intermediate_size": 64}
    write_lopsided_mixture(tmp_path / "start", **sizes)
    torch.multiprocessing.spawn(as_rank, (ranks, tmp_path), nprocs=ranks)
