"""The layout is built here head by head, as vLLM's loaders do it, and read back by fused_shards."""

import asyncio
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from rl.errors import RunError, UsageError
from rl.models.architecture import read_architecture
from rl.models.fused_layout import fused_shards
from rl.models.hub import weight_files
from rl.models.storage import check_layout
from rl.models.weights import Shard
from tests.sync.fake_ranks import Cluster, Decoder, FakeEngine, FakeTrainer


def apart(weights, architecture):
    """Phi-3's checkpoint is fused, and vLLM's loader first cuts it up."""
    widths = [architecture.query_width, architecture.kv_width, architecture.kv_width]
    for name, weight in weights.items():
        if "qkv_proj" in name:
            yield from zip(
                (name.replace("qkv", x) for x in "qkv"), weight.split(widths), strict=True
            )
        elif "gate_up" in name:
            names = (name.replace("gate_up", part) for part in ("gate", "up"))
            yield from zip(names, weight.chunk(2), strict=True)
        else:
            yield name, weight


def stacked_experts(weights, prefix, rank, tp):
    def own(part, dimension):
        whole = torch.stack([weights[f"{prefix}.{each}.{part}_proj.weight"] for each in range(5)])
        return whole.chunk(tp, dimension)[rank].contiguous()

    return {
        f"{prefix}.routed_experts.w13_weight": torch.cat([own("gate", 1), own("up", 1)], dim=1),
        f"{prefix}.routed_experts.w2_weight": own("down", 2),
    }


def assert_shards_rebuild(weights, architecture, tp):
    rebuilt = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    for rank in range(tp):
        parameters = engine_parameters(weights, architecture, rank, tp)
        shards = fused_shards(parameters, architecture, rank, tp)
        assert {shard.name for shard in shards} == weights.keys()
        for shard in shards:
            assert shard.tensor.is_contiguous() and shard.full_shape == weights[shard.name].shape
            assert torch.equal(shard.tensor, weights[shard.name][shard.region])
            rebuilt[shard.name][shard.region] = shard.tensor
    torch.testing.assert_close(rebuilt, weights, rtol=0, atol=0)


def stored_weights(folder):
    return {name: each for file in weight_files(folder) for name, each in load_file(file).items()}


def engine_parameters(weights, architecture, rank, tp):
    size = architecture.head_size
    per_rank, group = architecture.heads // tp, architecture.heads // architecture.kv_heads
    heads = range(rank * per_rank, (rank + 1) * per_rank)
    kv_heads = sorted({head // group for head in heads})
    held, weights = {}, dict(apart(weights, architecture))
    for name, weight in weights.items():
        module = name.split(".")[-2]
        if ".experts." in name:
            experts, _, rest = name.partition(".experts.")
            if rest == "0.up_proj.weight":
                held |= stacked_experts(weights, f"{experts}.experts", rank, tp)
        elif module == "q_proj":
            keys, values = (
                weights[name.replace("q_proj", other)] for other in ("k_proj", "v_proj")
            )
            rows = [weight.split(size)[head] for head in heads]
            rows += [each.split(size)[head] for each in (keys, values) for head in kv_heads]
            held[name.replace("q_proj", "qkv_proj")] = torch.cat(rows)
        elif module == "gate_proj":
            pair = (weight, weights[name.replace("gate", "up")])
            held[name.replace("gate", "gate_up")] = torch.cat(
                [each.chunk(tp)[rank] for each in pair]
            )
        elif module == "fc1":
            held[name] = weight.chunk(tp)[rank]
        elif module in ("o_proj", "down_proj", "dense", "fc2") and weight.ndim == 2:
            held[name] = weight.chunk(tp, dim=1)[rank].contiguous()
        elif module in ("embed_tokens", "lm_head"):
            padding = weight.new_zeros(-len(weight) % 64, *weight.shape[1:])
            held[name] = torch.cat([weight, padding]).chunk(tp)[rank]
        elif module not in ("k_proj", "v_proj", "up_proj"):
            held[name] = weight
    return {name: weight.clone() for name, weight in held.items()}


@pytest.mark.parametrize("variant", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("tp", [1, 2, 4, 8])
def test_every_shard_is_the_piece_that_it_claims_to_be(tiny_model, variant, tp):
    architecture = replace(read_architecture(tiny_model(variant)), heads=8, ffn_width=56)
    weights = {name: torch.randn(shape) for name, shape in architecture.weight_shapes().items()}
    assert_shards_rebuild(weights, architecture, tp)


@pytest.mark.parametrize("variant", ["gemma3", "phi3", "phi", "qwen3_moe"])
@pytest.mark.parametrize("tp", [1, 2, 4])
def test_other_families_shards_have_the_names_of_their_checkpoints(tiny_model, variant, tp):
    folder = tiny_model(variant)
    assert_shards_rebuild(stored_weights(folder), read_architecture(folder), tp)


@pytest.mark.parametrize("variant", ["phi3", "qwen3_moe"])
def test_a_sync_fills_fused_weights_and_stacked_experts(tiny_model, variant):
    architecture = read_architecture(tiny_model(variant))
    weights = {name: each.bfloat16() for name, each in stored_weights(architecture.folder).items()}
    zeros = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    held = [engine_parameters(zeros, architecture, rank, 2) for rank in range(2)]

    class Engine(FakeEngine):
        shards = property(lambda self: fused_shards(held[self.rank], architecture, self.rank, 2))

    trainer, engines = FakeTrainer(Decoder(), 0), [Engine(Decoder(), 0) for _ in held]
    trainer.shards = [
        Shard(name, each.float(), (0,) * each.ndim, tuple(each.shape))
        for name, each in weights.items()
    ]
    for rank, engine in enumerate(engines):
        engine.rank = rank
    with Cluster([trainer], engines) as cluster:
        asyncio.run(cluster.sync.publish(0))
    expected = [engine_parameters(weights, architecture, rank, 2) for rank in range(2)]
    torch.testing.assert_close(held, expected, rtol=0, atol=0)


def test_an_engine_that_rearranges_a_weight_is_found_out(tiny_model):
    architecture = read_architecture(tiny_model("qwen3_moe"))
    parameters = engine_parameters(stored_weights(architecture.folder), architecture, 1, 2)
    parameters = {name: weight.bfloat16() for name, weight in parameters.items()}
    check_layout(architecture, fused_shards(parameters, architecture, 1, 2))
    # As FlashInfer's kernels want it: up before gate.
    name = "model.layers.1.mlp.experts.routed_experts.w13_weight"
    parameters[name] = parameters[name].roll(8, dims=1)
    with pytest.raises(RunError, match=r"rearranged model.layers.1.mlp.experts.\d.gate_proj"):
        check_layout(architecture, fused_shards(parameters, architecture, 1, 2))


def test_only_the_engine_may_have_more_ranks_than_kv_heads(tiny_model):
    architecture = replace(read_architecture(tiny_model()), ffn_width=56)
    architecture.check_tp("generator.tp", 4, replicates_kv=True)
    with pytest.raises(UsageError, match=r"2 key/value heads\. Use 1 or 2"):
        architecture.check_tp("trainer.tp", 4, replicates_kv=False)
