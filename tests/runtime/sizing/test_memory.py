import ast
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.sizing.models import architecture
from rl.runtime.sizing import memory
from rl.training.model import LOGITS_PER_CHUNK
from rl.training.operations import Operations
from rl.training.trainer import Trainer
from tests.tiny_models import batch_of, config_of, random_pairs, setup_of


def held(tensors):
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


@pytest.mark.parametrize(("name", "billions"), [("1.5B", 1.54), ("8B", 8.19), ("32B", 32.76)])
def test_parameters_are_counted_as_transformers_does(tmp_path, name, billions):
    model = architecture(name, tmp_path)
    with torch.device("meta"):
        theirs = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model.folder))
    assert memory.parameters(model) == theirs.num_parameters()
    assert round(theirs.num_parameters() / 1e9, 2) == billions


def test_the_cache_of_a_token_is_that_of_transformers(tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model("qwen3"), dtype=torch.bfloat16)
    layers = model(torch.zeros(1, 5, dtype=torch.long), use_cache=True).past_key_values.layers
    cached = held(each for layer in layers for each in (layer.keys, layer.values))
    assert memory.cache_per_token(setup_of(tiny_model("qwen3")).architecture) * 5 == cached


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_what_is_called_certain_is_what_a_real_trainer_holds(tiny_model, single_rank, lora_rank):
    config, setup = (
        config_of(trainer={"lora_rank": lora_rank}, loss={"name": "dapo"}),
        setup_of(tiny_model("qwen2")),
    )
    trainer, batch = Trainer(config, setup, Operations()), batch_of(random_pairs())
    trainer.imitate(batch, 1e-3)
    trainer.accumulate_gradients(batch)
    learnt = list(trainer.model.learnt().values())
    moments = (each for state in trainer.optimiser._moments.values() for each in state.values())
    found = {
        "weights": held(learnt),
        "gradients": held(each.grad for each in learnt),
        "AdamW": held(each for each in moments if each.ndim),
    }
    if lora_rank:
        # Frozen weights are fp32 on this CPU, and bf16 on a GPU.
        found["weights"] += held(trainer.model.parameters.values()) / 2
        found["merged copy"] = held(shard.tensor for shard in trainer.weights().shards)
    assert memory.trainer_need(config.trainer, setup.architecture, 256).certain == found


def test_the_constants_are_those_of_the_engine_and_the_trainer():
    source = Path(memory.__file__).parents[2] / "generation/vllm_engine.py"
    assignments = [n for n in ast.parse(source.read_text()).body if isinstance(n, ast.Assign)]
    engine = {node.targets[0].id: node.value for node in assignments}
    for name in ("SHARED_CACHE_FRACTION", "DEDICATED_FRACTION", "PREFILL_TOKENS"):
        assert getattr(memory, name) == engine[name].value
    assert LOGITS_PER_CHUNK["cuda"] == memory.LOGITS_PER_CHUNK


def test_expert_parallel_ranks_hold_as_much_and_gather_less(tiny_model):
    model = setup_of(tiny_model("qwen3_moe")).architecture
    gathering, spread = (
        memory.trainer_need(config_of(trainer={"dp_shard": 5, "ep": ep}).trainer, model, 256)
        for ep in (1, 5)
    )
    assert spread.certain == gathering.certain
    # Four of the five experts of two blocks: in bf16, with a gradient in bf16 and in fp32.
    assert gathering.peak - spread.peak == pytest.approx(4 * 2 * (3 * 16 * 32) * 8)
