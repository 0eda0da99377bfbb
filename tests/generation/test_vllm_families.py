"""Families that have no code of their own here, with vLLM. All ranks share one GPU."""

import pytest
import torch

from benchmarks.sync.pair import CONTEXT, TEMPERATURE, Workload
from tests.generation.test_vllm_engine import LARGE_RATE, ROUNDING, gap_to_trainer, on_pair
from tests.tiny_models import load_plain, plain_logprobs, write_tiny_model

pytestmark = pytest.mark.gpu

WORK = Workload(prompts=4, samples=4, prompt_tokens=64, reply_tokens=32)
# vLLM's kernels want heads of at least 32.
SIZES = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64}
EXPERTS = {"num_experts": 8, "moe_intermediate_size": 128}


@pytest.mark.parametrize("layout", [{}, {"generator_tp": 2, "dp_shard": 2}], ids=["1", "2"])
@pytest.mark.parametrize("variant", ["gemma2", "gemma3", "mistral", "phi3", "smollm3", "qwen3_moe"])
def test_three_steps_reach_the_engine_and_the_saved_model(tmp_path, variant, layout):
    sizes = SIZES | (EXPERTS if variant == "qwen3_moe" else {})
    folder = write_tiny_model(
        tmp_path / "start", variant, spread=0.03, max_position_embeddings=CONTEXT, **sizes
    )

    async def scenario(pair):
        sync = pair.weight_sync()
        await sync.publish(0)
        for version in (1, 2, 3):
            await pair.trainer.step(await pair.sample(WORK, version), LARGE_RATE)
            stale = await gap_to_trainer(pair)
            await sync.publish(version)
            assert await gap_to_trainer(pair) < min(ROUNDING, stale / 3)

        await pair.trainer.save_model(tmp_path / "saved")
        batch = await pair.sample(Workload(1, 1, 64, 32), seed=0)
        prompt, reply = (batch.tokens[own].tolist() for own in (~batch.loss_mask, batch.loss_mask))
        with torch.no_grad():
            saved = plain_logprobs(load_plain(tmp_path / "saved"), [(prompt, reply)], TEMPERATURE)
        assert (saved - batch.sampler_logprobs)[batch.loss_mask].abs().mean() < ROUNDING

    on_pair(folder, scenario, **layout)
