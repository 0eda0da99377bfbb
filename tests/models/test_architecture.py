import json

import pytest
from safetensors import safe_open
from transformers import AutoConfig

from rl.errors import UsageError
from rl.models.architecture import read_architecture
from rl.models.hub import weight_files
from tests.tiny_models import GENERAL_VARIANTS, VARIANTS, config_of


@pytest.mark.parametrize("variant", GENERAL_VARIANTS)
def test_the_weights_are_named_as_in_the_files_that_transformers_writes(tiny_model, variant):
    stored = {}
    for file in weight_files(tiny_model(variant)):
        with safe_open(file, "pt") as content:
            names = content.keys()
            stored |= {name: tuple(content.get_slice(name).get_shape()) for name in names}
    assert read_architecture(tiny_model(variant)).weight_shapes() == stored


@pytest.mark.parametrize("variant", VARIANTS)
def test_llama_and_qwen_keep_their_own_forward_pass(tiny_model, variant):
    architecture = read_architecture(tiny_model(variant))
    architecture.check_arithmetic(bitwise=True, compiled=True)
    architecture.check_tp("trainer.tp", 2, replicates_kv=False)
    assert not architecture.general


def test_what_needs_that_forward_pass_is_refused_by_name(tiny_model):
    architecture = read_architecture(tiny_model("mistral"))
    architecture.check_arithmetic(bitwise=False, compiled=False)
    architecture.check_tp("generator.tp", 2, replicates_kv=True)
    with pytest.raises(UsageError, match=r'reference.tp = 2 .* "mistral" .* reference.dp_shard'):
        architecture.check_tp("reference.tp", 2, replicates_kv=False)
    with pytest.raises(UsageError, match=r'run.bitwise = true .* "mistral"'):
        architecture.check_arithmetic(bitwise=True, compiled=False)
    with pytest.raises(UsageError, match=r'trainer.compile = true .* "mistral"'):
        architecture.check_arithmetic(bitwise=False, compiled=True)


def test_expert_parallelism_needs_experts_that_it_divides(tiny_model):
    mixture, dense = (read_architecture(tiny_model(each)) for each in ("qwen3_moe", "qwen3"))
    mixture.check_ep("trainer.ep", 5)
    dense.check_ep("trainer.ep", 1)
    with pytest.raises(UsageError, match=r"trainer.ep = 2 .* 5 experts. Use 1 or 5."):
        mixture.check_ep("trainer.ep", 2)
    with pytest.raises(UsageError, match=r'reference.ep = 2 needs experts, .* "qwen3"'):
        dense.check_ep("reference.ep", 2)
    with pytest.raises(UsageError, match=r"trainer.ep = 4 does not divide trainer.dp_shard = 2"):
        config_of(trainer={"ep": 4, "dp_shard": 2})


@pytest.mark.parametrize(
    ("family", "settings", "reason"),
    [
        ("t5", {}, "no causal language model"),
        ("gemma3", {}, "more than a language model"),
        ("gpt_neox", {}, "does not name its parts"),
        ("lfm2", {"layer_types": ["conv"]}, 'layers of the type "conv"'),
        ("diffllama", {}, "attention function"),
        ("mixtral", {}, "mixture of experts other than"),
        ("gemma2", {"use_bidirectional_attention": True}, "attend to later ones"),
    ],
)
def test_a_model_that_would_be_computed_wrongly_is_refused(tmp_path, family, settings, reason):
    layers = {} if family == "gemma3" else {"num_hidden_layers": 1}
    AutoConfig.for_model(family, **layers, **settings).save_pretrained(tmp_path)
    with pytest.raises(UsageError, match=f'"{family}", is not supported: it .*{reason}'):
        read_architecture(tmp_path)


def test_longrope_is_used_only_up_to_the_length_at_which_its_frequencies_change(
    tiny_model, tmp_path
):
    config = json.loads((tiny_model("phi3") / "config.json").read_text())
    factors = {"short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
    config["rope_parameters"] |= {"rope_type": "longrope", **factors}
    config["original_max_position_embeddings"] = 512
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert read_architecture(tmp_path).max_positions == 512
