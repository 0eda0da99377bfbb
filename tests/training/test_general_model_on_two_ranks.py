"""FSDP, the ReferenceModel, a sync and a checkpoint, on real Monarch processes."""

import asyncio

import pytest
import torch

from rl.runtime.mesh import together
from rl.runtime.monarch_mesh import MonarchMesh
from tests.actors.inspected import InspectedGenerator, InspectedTrainer
from tests.actors.test_layouts import as_stored, exercise
from tests.tiny_models import load_plain


@pytest.fixture(scope="module")
def processes():
    variables = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    trainer = MonarchMesh("trainer", InspectedTrainer, [variables] * 2, timeout=300)
    generator = MonarchMesh("generator", InspectedGenerator, [variables], timeout=300)
    asyncio.run(together([trainer.attach(), generator.attach()]))
    yield {"trainer": trainer, "generator": generator}
    asyncio.run(together([trainer.stop(), generator.stop()]))


@pytest.mark.parametrize(
    ("variant", "lora_rank"),
    [("gemma2", 0), ("mistral", 0), ("phi3", 0), ("qwen3_moe", 0), ("gemma3", 4)],
)
def test_two_ranks_learn_sync_and_save_as_one_does(
    processes, tiny_model, tmp_path_factory, variant, lora_rank
):
    def run(layout, checkpoint=None):
        scratch, layout = tmp_path_factory.mktemp("ranks"), layout | {"lora_rank": lora_rank}
        return asyncio.run(exercise(processes, tiny_model(variant), layout, scratch, checkpoint))

    expected = run({})
    layout = {"dp_shard": 2, "microbatch_tokens": 90, "activation_checkpointing": True}
    found = run(layout, expected.checkpoint)
    for (_, gradients), (_, wanted) in zip(found.gradients, expected.gradients, strict=True):
        torch.testing.assert_close(gradients, wanted, rtol=1e-5, atol=2e-6)
    assert found.reference_error < 1e-4

    start = as_stored(dict(load_plain(tiny_model(variant)).named_parameters()))
    changed = {name for name in start if not torch.equal(found.trained[name], start[name])}
    assert changed == {name for name in start if not lora_rank or name.endswith("proj.weight")}
    rounding = 1e-6 if lora_rank else 0
    for weights in (found.served, found.saved):
        torch.testing.assert_close(as_stored(weights), found.trained, rtol=0, atol=rounding)
    torch.testing.assert_close(found.loaded, expected.trained, rtol=0, atol=0)
