"""The families that have no code of their own here, against transformers."""

import pytest
import torch

from rl.config.training import TrainerConfig
from rl.models.architecture import read_architecture
from rl.models.storage import check_weights, save_model
from rl.training import model as model_module
from rl.training.export import weights_in
from tests.tiny_models import GENERAL_VARIANTS, load_plain, plain_logprobs, random_pairs
from tests.training.test_trainer import TEMPERATURE, on_policy, plain_loss, trainer_of

pytestmark = pytest.mark.usefixtures("single_rank")


@pytest.mark.parametrize(
    ("variant", "settings"),
    [
        *((each, {}) for each in GENERAL_VARIANTS),
        ("gemma2", {"microbatch_tokens": 50, "activation_checkpointing": True}),
    ],
)
def test_logprobs_and_gradients_match_transformers(tiny_model, monkeypatch, variant, settings):
    monkeypatch.setitem(model_module.LOGITS_PER_CHUNK, "cpu", 8000)
    pairs, plain = random_pairs(), load_plain(tiny_model(variant))
    trainer = trainer_of(tiny_model(variant), **settings)
    assert trainer.model.setup.architecture.general
    batch = on_policy(trainer, pairs)
    assert (batch.sampler_logprobs - plain_logprobs(plain, pairs, TEMPERATURE)).abs().max() < 1e-4
    trainer.accumulate_gradients(batch)
    plain_loss(plain, pairs, batch).backward()
    found = {name: weight.grad.full_tensor() for name, weight in trainer.model.learnt().items()}
    expected = {name: weight.grad for name, weight in plain.named_parameters()}
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("lora_rank", [0, 2])
@pytest.mark.parametrize("variant", ["gemma2", "phi3", "qwen3_moe"])
def test_what_was_learnt_is_saved_exported_and_resumed(tiny_model, tmp_path, variant, lora_rank):
    pairs, folder = random_pairs(groups=1), tiny_model(variant)
    trainer = trainer_of(folder, lora_rank=lora_rank, activation_checkpointing=True)
    untouched = on_policy(trainer, pairs).sampler_logprobs
    for _ in range(3):
        trainer.step(on_policy(trainer, pairs), 3e-3)
    learnt = on_policy(trainer, pairs).sampler_logprobs
    assert (learnt - untouched).abs().max() > 0.1

    trainer.save_model(tmp_path / "saved")
    trainer.save_checkpoint(tmp_path / "checkpoint")
    settings = TrainerConfig(lora_rank=lora_rank)
    weights = weights_in(tmp_path / "checkpoint", read_architecture(folder), settings)
    save_model(folder, tmp_path / "exported", weights, torch.float32)
    for model in (tmp_path / "saved", tmp_path / "exported"):
        check_weights(read_architecture(model))
        assert (learnt - plain_logprobs(load_plain(model), pairs, TEMPERATURE)).abs().max() < 1e-4
    resumed = trainer_of(folder, lora_rank=lora_rank)
    resumed.load_checkpoint(tmp_path / "checkpoint", policy_version=3)
    assert torch.equal(on_policy(resumed, pairs).sampler_logprobs, learnt)
