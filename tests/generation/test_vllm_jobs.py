"""Whole jobs with vLLM, as a user starts them. All ranks share one GPU."""

import json
import tomllib

import pytest
import torch
from transformers import AutoTokenizer

from tests.runs import ROOT, Job
from tests.tiny_models import STOP, load_plain, write_tiny_model
from tests.toy_task import toy_settings

pytestmark = pytest.mark.gpu

FAMILIES = ["qwen3_moe", "gemma2", "gemma3", "mistral", "phi3", "phi", "smollm3"]
# vLLM's kernels want heads of at least 32.
SIZES = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64}
OWN_SIZES = {
    "qwen3_moe": {"num_experts": 8, "moe_intermediate_size": 128},
    # vLLM knows only the proportions of the real Phi-2.
    "phi": {"intermediate_size": 1024, "num_key_value_heads": 4},
}
SMALL_CACHE = {"kv_cache_gib": 0.125, "max_sequences": 16}
TP_2_AND_FSDP_2 = {
    "generator": SMALL_CACHE | {"tp": 2, "gpus": [0, 0]},
    "trainer": {"dp_shard": 2, "gpus": [0, 0]},
}
# It is launched and is wrong, which earns more than no code does.
KERNEL = """
```python
import torch
import triton
import triton.language as tl

@triton.jit
def count(out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), tl.arange(0, BLOCK).to(tl.float32))

class ModelNew(torch.nn.Module):
    def __init__(self, *settings):
        super().__init__()

    def forward(self, x, *rest):
        out = torch.empty(16, device=x.device)
        count[(1,)](out, 16)
        return out
```
"""


def tiny(tmp_path, variant, **changes):
    sizes = SIZES | OWN_SIZES.get(variant, {}) | changes
    return write_tiny_model(tmp_path / "start", variant, spread=0.03, **sizes)


def settings_on_gpu(model, tmp_path, **sections):
    tables = toy_settings(model, tmp_path / "run", **sections)
    tables["run"]["device"], tables["trainer"]["learning_rate"] = "cuda", 1e-4
    return tables | {"scorer": {"device": "cpu"}}


def trained(settings):
    """The metrics of three steps, after which transformers loads another model than at first."""
    job = Job(settings).wait()
    steps = job.lines("metrics.jsonl")
    print([{key: step[key] for key in step if key.startswith("logprob/")} for step in steps])
    assert [step["step"] for step in steps] == [1, 2, 3]
    assert any(step["grad_norm"] > 0 for step in steps)
    start, end = (load_plain(each) for each in (settings["model"]["name"], job.folder / "model"))
    for name, weight in end.named_parameters():
        torch.testing.assert_close(weight, start.get_parameter(name), rtol=0.01, atol=1e-3)
    first, last = (each.get_input_embeddings().weight.bfloat16() for each in (start, end))
    assert not torch.equal(first, last)
    return steps


@pytest.mark.parametrize("variant", FAMILIES)
def test_a_family_passes_parity_between_tp_2_and_fsdp_2(tmp_path, variant):
    settings = settings_on_gpu(tiny(tmp_path, variant), tmp_path, **TP_2_AND_FSDP_2)
    settings["trainer"]["ep"] = 2 if variant == "qwen3_moe" else 1
    output = Job(settings | {"loss": {"kl_weight": 0.0}}, module="rl parity").wait().output
    print(output)
    assert "The roles agree." in output


@pytest.mark.parametrize("variant", FAMILIES)
def test_a_family_trains_with_top_p_and_exports(tmp_path, variant):
    generator, loss = SMALL_CACHE | {"top_p": 0.9}, {"kl_weight": 0.0}
    settings = settings_on_gpu(tiny(tmp_path, variant), tmp_path, generator=generator, loss=loss)
    # A Trainer that did not cut would be off by -log 0.9, or 0.105.
    assert max(step["logprob/abs_diff_mean"] for step in trained(settings)) < 0.03


def test_a_bitwise_run_has_no_gap_and_no_first_kl_between_tp_2_and_fsdp_2(tmp_path):
    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs a Hopper GPU")
    run = {"bitwise": True, "verify_logprob_identity": True}
    model, loss = tiny(tmp_path, "qwen2"), {"kl_weight": 0.1}
    steps = trained(settings_on_gpu(model, tmp_path, run=run, loss=loss, **TP_2_AND_FSDP_2))
    assert [step["logprob/abs_diff_max"] for step in steps] == [0, 0, 0]
    assert steps[0]["loss/kl"] == 0 < steps[2]["loss/kl"]


def kernel_writer(tmp_path):
    """One token in 400 is a whole kernel, and one in 20 ends the reply."""
    folder = tiny(tmp_path, "qwen2", vocab_size=400, max_position_embeddings=32768)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([KERNEL])
    tokenizer.add_tokens([f"<word {n}>" for n in range(len(tokenizer), 400)])
    tokenizer.save_pretrained(folder)
    stops = {"eos_token_id": [STOP, *range(381, 400)]}
    (folder / "generation_config.json").write_text(json.dumps(stops))
    return folder


def test_the_config_for_eight_gpus_runs_with_all_its_ranks_on_one(tmp_path):
    settings = tomllib.loads((ROOT / "configs/node_8gpu.toml").read_text())
    settings["model"]["name"] = str(kernel_writer(tmp_path))
    for role in ("generator", "trainer", "reference"):
        settings[role]["gpus"] = [0] * len(settings[role]["gpus"])
    settings["scorer"]["gpus"] = [0]
    del settings["run"]["epochs"]
    settings["run"] |= {"output_dir": str(tmp_path / "run"), "steps": 3}
    assert any(step["reward/mean"] > 0 for step in trained(settings))
