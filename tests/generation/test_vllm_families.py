"""Families that have no code of their own here, with vLLM."""

import pytest
import torch

from benchmarks.sync.pair import CONTEXT, TEMPERATURE, Workload
from tests.generation.test_vllm_engine import LARGE_RATE, ROUNDING, gap_to_trainer, on_pair
from tests.generation.test_vllm_jobs import tiny
from tests.tiny_models import load_plain, plain_logprobs

pytestmark = pytest.mark.gpu

WORK = Workload(prompts=4, samples=4, prompt_tokens=64, reply_tokens=32)


@pytest.mark.parametrize("variant", ["gemma2", "gemma3", "mistral", "phi3", "smollm3", "qwen3_moe"])
def test_three_steps_reach_the_engine_and_the_saved_model(tmp_path, variant):
    folder = tiny(tmp_path, variant, max_position_embeddings=CONTEXT)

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

    on_pair(folder, scenario)
