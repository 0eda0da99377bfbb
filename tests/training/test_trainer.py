from dataclasses import replace

import pytest
import torch
from transformers import AutoTokenizer

from rl.errors import RunError
from rl.models.families import transformers_name
from rl.models.hub import fetch_description, fetch_weights
from rl.training import model as model_module
from rl.training.operations import Operations
from rl.training.reference_model import ReferenceModel
from rl.training.trainer import Trainer
from tests.tiny_models import (
    VARIANTS,
    batch_of,
    config_of,
    load_plain,
    plain_logprobs,
    random_pairs,
    setup_of,
)

pytestmark = pytest.mark.usefixtures("single_rank")
TEMPERATURE = 0.7


def trainer_of(folder, loss=None, run=None, **settings):
    config = config_of(
        run=run or {},
        generator={"temperature": TEMPERATURE},
        trainer=settings,
        loss=loss or {"name": "dapo"},
    )
    return Trainer(config, setup_of(folder), Operations())


def on_policy(trainer, pairs):
    batch = batch_of(pairs)
    return replace(batch, sampler_logprobs=trainer.model.logprobs(batch, TEMPERATURE))


def plain_loss(model, pairs, batch):
    """On policy the ratio is 1, and DAPO's gradient is that of REINFORCE over all tokens."""
    logprobs = plain_logprobs(model, pairs, TEMPERATURE)
    return -(logprobs * batch.advantages[batch.sequence_ids]).sum() / batch.loss_mask.sum()


@pytest.mark.parametrize("variant", VARIANTS)
def test_logprobs_match_transformers(tiny_model, variant):
    pairs = random_pairs(scale=3)
    found = trainer_of(tiny_model(variant)).model.logprobs(batch_of(pairs), TEMPERATURE)
    expected = plain_logprobs(load_plain(tiny_model(variant)), pairs, TEMPERATURE)
    assert (found - expected).abs().max() < 1e-4


def test_logprobs_of_the_real_smollm2_match_transformers():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    folder = fetch_description(name)
    fetch_weights(name, folder)
    encode = AutoTokenizer.from_pretrained(folder).encode
    prompt = encode("Write a Triton kernel that adds two vectors.\n")
    pairs = [(prompt, encode(text)) for text in ("@triton.jit\ndef add(x, y):", "I cannot.")]
    found = trainer_of(folder).model.logprobs(batch_of(pairs), TEMPERATURE)
    with torch.no_grad():
        assert (found - plain_logprobs(load_plain(folder), pairs, TEMPERATURE)).abs().max() < 1e-4


@pytest.mark.parametrize(
    ("variant", "settings"),
    [
        ("llama", {}),
        ("qwen2", {"microbatch_tokens": 1}),
        ("qwen3", {"microbatch_tokens": 50, "activation_checkpointing": True}),
    ],
)
def test_gradients_match_autograd_through_transformers(tiny_model, monkeypatch, variant, settings):
    monkeypatch.setitem(model_module.LOGITS_PER_CHUNK, "cpu", 2000)
    pairs, plain = random_pairs(), load_plain(tiny_model(variant))
    trainer = trainer_of(tiny_model(variant), **settings)
    batch = on_policy(trainer, pairs)
    trainer.accumulate_gradients(batch)
    plain_loss(plain, pairs, batch).backward()
    found = {
        transformers_name(name): weight.grad for name, weight in trainer.model.parameters.items()
    }
    expected = {name: weight.grad for name, weight in plain.named_parameters()}
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-4)


def test_steps_match_clipped_adamw_and_the_saved_model_loads(tiny_model, tmp_path):
    pairs, plain = random_pairs(), load_plain(tiny_model())
    trainer = trainer_of(tiny_model(), max_grad_norm=0.05, weight_decay=0.1)
    optimizer = torch.optim.AdamW(plain.parameters(), betas=(0.9, 0.99), weight_decay=0.1)
    for rate in (1e-3, 3e-3):
        batch = on_policy(trainer, pairs)
        stats = trainer.step(batch, rate)
        plain_loss(plain, pairs, batch).backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.05)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
        assert norm > 0.05
        assert stats.metrics["grad_norm"] == pytest.approx(norm.item(), rel=1e-4)
    assert stats.policy_version == 2
    trainer.save_model(tmp_path / "model")
    saved = load_plain(tmp_path / "model")
    torch.testing.assert_close(saved.state_dict(), plain.state_dict(), atol=5e-5, rtol=0)
    assert saved.lm_head.weight is saved.model.embed_tokens.weight
    assert AutoTokenizer.from_pretrained(tmp_path / "model").chat_template


def test_an_unrounded_model_keeps_an_update_that_bf16_would_lose(tiny_model, tmp_path, monkeypatch):
    trainer = trainer_of(tiny_model())
    trainer.save_model(tmp_path / "start")
    trainer.step(on_policy(trainer, random_pairs()), 1e-6)
    monkeypatch.setattr(type(trainer.model.setup), "dtype", torch.bfloat16)  # As on a GPU.
    trainer.save_model(tmp_path / "rounded")
    trainer.save_model(tmp_path / "unrounded", unrounded=True)
    start, rounded, unrounded = (
        load_plain(tmp_path / name).model.layers[0].mlp.up_proj.weight
        for name in ("start", "rounded", "unrounded")
    )
    assert (unrounded - start).abs().median().item() == pytest.approx(1e-6, rel=0.1)
    assert (rounded == start.bfloat16()).float().mean() > 0.9


def test_the_clip_acts_from_the_second_update_on(tiny_model):
    shares = []
    for updates in (1, 3):
        trainer = trainer_of(tiny_model(), updates_per_batch=updates)
        stats = trainer.step(on_policy(trainer, random_pairs()), 1e-2)
        shares.append(stats.metrics["loss/clip_share"])
    assert shares[0] == 0 < shares[1]


def test_the_kl_term_starts_at_zero_and_grows(tiny_model):
    trainer = trainer_of(tiny_model(), loss={"name": "grpo"})
    config = config_of(generator={"temperature": TEMPERATURE})
    reference = ReferenceModel(
        config.reference, config.generator, setup_of(tiny_model()), Operations()
    )
    kls = []
    for _ in range(2):
        batch = on_policy(trainer, random_pairs())
        batch = replace(batch, reference_logprobs=reference.logprobs(batch))
        kls.append(trainer.step(batch, 1e-2).metrics["loss/kl"])
    assert kls[0] < 1e-9 and kls[1] > 1e-3


@pytest.mark.parametrize(
    ("run", "shift", "message"),
    [
        ({}, 2e-4, "above run.max_logprob_gap"),
        ({}, float("nan"), "above run.max_logprob_gap"),
        ({"bitwise": True, "verify_logprob_identity": True}, 1e-6, "verify_logprob_identity"),
    ],
)
def test_a_logprob_gap_stops_the_step_before_the_update(tiny_model, run, shift, message):
    trainer = trainer_of(tiny_model(), run=run)
    batch = on_policy(trainer, random_pairs())
    with pytest.raises(RunError, match=message):
        trainer.step(replace(batch, sampler_logprobs=batch.sampler_logprobs + shift), 1e-2)
    assert torch.equal(trainer.model.logprobs(batch, TEMPERATURE), batch.sampler_logprobs)


def test_an_update_that_is_not_finite_leaves_no_trace(tiny_model):
    spoilt, clean = (trainer_of(tiny_model(), updates_per_batch=2) for _ in range(2))
    batch = on_policy(clean, random_pairs())
    stats = spoilt.step(replace(batch, advantages=batch.advantages * torch.inf), 1e-2)
    assert (stats.policy_version, stats.metrics["skipped_updates"]) == (1, 2)
    for trainer in (spoilt, clean):
        assert trainer.step(batch, 1e-2).metrics["skipped_updates"] == 0
    weights = [dict(trainer.model.whole_weights()) for trainer in (spoilt, clean)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_forward_pass_that_overflows_is_skipped_and_not_blamed_on_the_generator(tiny_model):
    trainer = trainer_of(tiny_model())
    batch = on_policy(trainer, random_pairs())
    trainer.weights().shards[-1].tensor.fill_(torch.inf)
    assert trainer.step(batch, 1e-2).metrics["skipped_updates"] == 1


def test_a_checkpoint_continues_to_the_bit(tiny_model, tmp_path):
    pairs = random_pairs()
    first, second = trainer_of(tiny_model()), trainer_of(tiny_model())
    first.step(on_policy(first, pairs), 1e-2)
    first.save_checkpoint(tmp_path / "saved")
    second.load_checkpoint(tmp_path / "saved", policy_version=1)
    assert first.step(on_policy(first, pairs), 1e-2) == second.step(on_policy(second, pairs), 1e-2)
    weights = [dict(trainer.model.whole_weights()) for trainer in (first, second)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_lora_changes_only_projections_by_its_rank_and_merges_to_the_same_model(
    tiny_model, tmp_path
):
    pairs, start = random_pairs(), load_plain(tiny_model("qwen2"))
    trainer = trainer_of(tiny_model("qwen2"), lora_rank=2, activation_checkpointing=True)
    untouched = on_policy(trainer, pairs).sampler_logprobs
    assert (untouched - plain_logprobs(start, pairs, TEMPERATURE)).abs().max() < 1e-4
    for _ in range(2):
        trainer.step(on_policy(trainer, pairs), 3e-3)
    trainer.save_model(tmp_path / "model")
    merged, learnt = load_plain(tmp_path / "model"), on_policy(trainer, pairs).sampler_logprobs
    assert (learnt - untouched).abs().max() > 0.1
    assert (learnt - plain_logprobs(merged, pairs, TEMPERATURE)).abs().max() < 1e-4
    for name, weight in merged.named_parameters():
        change = torch.atleast_2d(weight - start.get_parameter(name))
        assert torch.linalg.matrix_rank(change, atol=1e-6) == 2 * name.endswith("proj.weight")

    trainer.save_checkpoint(tmp_path / "saved")
    resumed = trainer_of(tiny_model("qwen2"), lora_rank=2)
    resumed.load_checkpoint(tmp_path / "saved", policy_version=2)
    assert torch.equal(on_policy(resumed, pairs).sampler_logprobs, learnt)


def test_the_supervised_loss_is_the_cross_entropy_of_transformers(tiny_model):
    [(prompt, reply)] = pairs = random_pairs()[:1]
    labels = torch.tensor([[-100] * len(prompt) + reply])
    expected = load_plain(tiny_model())(torch.tensor([prompt + reply]), labels=labels).loss
    metrics = trainer_of(tiny_model()).imitate(batch_of(pairs), 1e-3)
    assert metrics["loss/total"] == pytest.approx(expected.item(), rel=1e-5)
