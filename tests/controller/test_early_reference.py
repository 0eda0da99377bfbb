import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from rl.controller.early_reference import EarlyReference
from rl.loss.batching import lay_out
from rl.types import Completion
from tests.fake_runs import runner

# The first two have the same tokens, and differ in where the reply begins.
PAIRS = [([1, 2], [3, 4]), ([1], [2, 3, 4]), ([1, 2], [5]), ([1, 2], [5])]


def made_up_logprobs(batch):
    return -batch.tokens.float() * batch.loss_mask


@pytest.mark.parametrize("kept", [[0, 1, 2, 3], [2, 0], [1], []])
def test_the_replies_that_are_trained_on_get_their_own_logprobs_from_one_early_pass(kept):
    passes = []

    async def annotate(batch):
        passes.append(batch)
        return replace(batch, reference_logprobs=made_up_logprobs(batch))

    async def scenario():
        early = EarlyReference(SimpleNamespace(mesh="started", annotate=annotate))
        early.begin([(p, Completion("id", r, [0.0] * len(r), "stop", 0)) for p, r in PAIRS])
        await asyncio.sleep(0)
        assert len(passes) == 1
        return await early.annotate(batch)

    batch = lay_out((*PAIRS[n], [-1.0] * len(PAIRS[n][1]), n) for n in kept)
    found = asyncio.run(scenario())
    assert torch.equal(found.reference_logprobs, made_up_logprobs(batch))
    assert found.advantages.tolist() == kept and len(passes) == 1


def test_no_verdict_is_needed_for_the_reference_to_begin(tiny_model, tmp_path, single_rank):
    begun = asyncio.Event()

    async def hold_verdicts(call):
        if call.role == "reference" and call.name == "logprobs":
            begun.set()
        elif call.name == "score":
            await asyncio.wait_for(begun.wait(), 60)

    result = runner(tiny_model(), tmp_path, {"run": {"steps": 1}})(hold_verdicts)
    [batch], [step] = result.batches, result.metrics
    torch.testing.assert_close(batch.reference_logprobs, batch.sampler_logprobs, rtol=0, atol=1e-4)
    assert sum(call.name == "logprobs" for call in result.calls) == 1
    assert step["grad_norm"] > 0
