"""bf16 compute and FlashAttention on packed rows, against transformers in fp32."""

from dataclasses import replace

import pytest
import torch
import torch.distributed as dist

from rl.models.families import transformers_name
from rl.training.compiled import CompiledOperations
from rl.training.operations import Operations
from rl.training.tensor_parallel import whole
from rl.training.trainer import Trainer
from tests.tiny_models import (
    GENERAL_VARIANTS,
    batch_of,
    config_of,
    load_plain,
    plain_logprobs,
    random_pairs,
    setup_of,
    write_tiny_model,
)

pytestmark = pytest.mark.gpu

# At the tiny models' own scales, attention is so sharp at this width that transformers' gradients
# in bf16 are off by a quarter. These are still not the default, which would hide a lost scale.
SCALES = {
    "gemma2": {"query_pre_attn_scalar": 64},
    "gemma3": {"query_pre_attn_scalar": 64},
    "granite": {"attention_multiplier": 0.125},
}


@pytest.fixture(scope="module", autouse=True)
def nccl_rank():
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("variant", "operations"),
    [
        *((each, Operations) for each in ("llama", "qwen2", "qwen3", *GENERAL_VARIANTS)),
        *((each, CompiledOperations) for each in ("qwen2", "qwen3")),
    ],
)
def test_logprobs_and_gradients_are_off_by_no_more_than_bf16(tmp_path, variant, operations):
    sizes = {"hidden_size": 128, "head_dim": 32}
    folder = write_tiny_model(tmp_path, variant, **sizes | SCALES.get(variant, {}))
    config = config_of(loss={"name": "dapo"}, trainer={"microbatch_tokens": 400})
    trainer = Trainer(config, setup_of(folder, "cuda", 1024), operations())
    pairs = random_pairs(scale=8)
    batch = batch_of(pairs)
    batch = replace(batch, sampler_logprobs=trainer.model.logprobs(batch, 1.0))
    trainer.accumulate_gradients(batch)

    plain = load_plain(folder).cuda()
    expected = plain_logprobs(plain, pairs, 1.0)
    (
        -(expected * batch.advantages[batch.sequence_ids].cuda()).sum() / batch.loss_mask.sum()
    ).backward()
    with torch.no_grad():
        theirs = plain_logprobs(load_plain(folder).cuda().bfloat16(), pairs, 1.0)
    assert (batch.sampler_logprobs.cuda() - expected).abs().mean() < 2 * (
        theirs - expected
    ).abs().mean()
    for name, weight in trainer.model.parameters.items():
        wanted = plain.get_parameter(transformers_name(name)).grad
        assert weight.dtype == weight.grad.dtype == torch.float32
        # The keys' bias may have next to no gradient. Rounding sends tokens to other experts.
        if variant in GENERAL_VARIANTS and name.endswith("k_proj.bias"):
            continue
        share = 0.3 if variant == "qwen3_moe" else 0.1
        assert (whole(weight.grad) - wanted).norm() < share * wanted.norm(), name
