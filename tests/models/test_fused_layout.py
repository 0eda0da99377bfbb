"""The layout is built here head by head, as vLLM's loaders do it, and read back by fused_shards."""

from dataclasses import replace

import pytest
import torch

from rl.errors import UsageError
from rl.models.architecture import read_architecture
from rl.models.fused_layout import fused_shards


def engine_parameters(weights, architecture, rank, tp):
    size = architecture.head_size
    per_rank, group = architecture.heads // tp, architecture.heads // architecture.kv_heads
    heads = range(rank * per_rank, (rank + 1) * per_rank)
    kv_heads = sorted({head // group for head in heads})
    held = {}
    for name, weight in weights.items():
        module = name.split(".")[-2]
        if module == "q_proj":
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
        elif module in ("o_proj", "down_proj"):
            held[name] = weight.chunk(tp, dim=1)[rank].contiguous()
        elif module in ("embed_tokens", "lm_head"):
            padding = torch.zeros(-len(weight) % 64, weight.shape[1])
            held[name] = torch.cat([weight, padding]).chunk(tp)[rank]
        elif "norm" in module:
            held[name] = weight
    return held


@pytest.mark.parametrize("variant", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("tp", [1, 2, 4, 8])
def test_every_shard_is_the_piece_that_it_claims_to_be(tiny_model, variant, tp):
    architecture = replace(read_architecture(tiny_model(variant)), heads=8, ffn_width=56)
    weights = {name: torch.randn(shape) for name, shape in architecture.weight_shapes().items()}
    rebuilt = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    for rank in range(tp):
        shards = fused_shards(
            engine_parameters(weights, architecture, rank, tp), architecture, rank, tp
        )
        assert sorted(shard.name for shard in shards) == sorted(weights)
        for shard in shards:
            assert torch.equal(shard.tensor, weights[shard.name][shard.region])
            rebuilt[shard.name][shard.region] = shard.tensor
    torch.testing.assert_close(rebuilt, weights, rtol=0, atol=0)


def test_only_the_engine_may_have_more_ranks_than_kv_heads(tiny_model):
    architecture = replace(read_architecture(tiny_model()), ffn_width=56)
    architecture.check_tp("generator.tp", 4, replicates_kv=True)
    with pytest.raises(UsageError, match=r"2 key/value heads\. Use 1 or 2"):
        architecture.check_tp("trainer.tp", 4, replicates_kv=False)
