"""Short runs of the real loop with a researcher's own recipe."""

from pathlib import Path

import pytest
import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from rl.errors import UsageError
from tests import own_recipe
from tests.fake_runs import runner
from tests.tiny_models import load_plain


@pytest.fixture
def run(tiny_model, tmp_path, single_rank):
    return runner(tiny_model(), tmp_path, {"run": {"steps": 2}})


@torch.no_grad()
def warped_logprobs(model, batch, temperature, top_k, top_p):
    found = []
    for own in (batch.sequence_ids == index for index in range(len(batch.advantages))):
        tokens, written = batch.tokens[own], batch.loss_mask[own]
        logits = model(tokens[None]).logits[0, :-1][written[1:]] / temperature
        logits = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k)(None, logits))
        found.append(logits.log_softmax(-1).gather(1, tokens[written, None])[:, 0])
    return torch.cat(found)


def test_all_roles_cut_as_transformers_does_and_evaluation_as_it_is_told(run, tiny_model):
    result = run(generator={"top_p": 0.9, "top_k": 40}, eval={"every": 2, "samples": 2, "top_k": 1})
    first = result.batches[0]
    expected = warped_logprobs(load_plain(tiny_model()), first, 0.8, 40, 0.9)
    for found in (first.sampler_logprobs, first.reference_logprobs):
        torch.testing.assert_close(found[first.loss_mask], expected, rtol=0, atol=1e-4)
    for step in result.metrics:
        assert step["logprob/abs_diff_mean"] < 1e-5 and step["grad_norm"] > 0
    asked = [each for call in result.calls if call.name == "advance" for each in call.arguments[0]]
    cuts = {(r.id.startswith("eval"), r.truncation.top_p, r.truncation.top_k) for r in asked}
    assert cuts == {(False, 0.9, 40), (True, 1.0, 1)}


@pytest.mark.parametrize(("key", "name"), [("name", "Reinforce"), ("advantages", "by_outcome")])
def test_a_users_recipe_trains_and_a_resume_notices_an_edit(run, tmp_path, key, name):
    file, source = tmp_path / "recipe.py", Path(own_recipe.__file__).read_text()
    file.write_text(source)
    loss = {key: f"{file}:{name}", "kl_weight": 0.0}
    result = run(loss=loss, run={"steps": 1})
    [batch], [metrics] = result.batches, result.metrics
    rewards = torch.tensor([each["reward"] for each in result.episodes]).view(2, 8)
    torch.testing.assert_close(batch.advantages, (rewards - rewards.mean(1, True)).flatten())
    if key == "name":
        gains = batch.advantages[batch.sequence_ids] * batch.sampler_logprobs
        expected = -gains[batch.loss_mask].mean().item()
        assert metrics["loss/total"] == pytest.approx(expected, abs=1e-5)

    file.write_text(source.replace("- mean", "- 2 * mean").replace(".mean()", ".median()"))
    with pytest.raises(UsageError, match=f"the files of loss.{key}"):
        run(loss=loss)
