import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from rl.models import truncation as module
from rl.models.truncation import truncate
from rl.training.compiled import _token_logprobs
from rl.types import WHOLE, Truncation


def warped(logits, temperature, truncation):
    logits = TemperatureLogitsWarper(temperature)(None, logits)
    if truncation.top_k:
        logits = TopKLogitsWarper(truncation.top_k)(None, logits)
    return TopPLogitsWarper(truncation.top_p)(None, logits) if truncation.top_p < 1 else logits


def logprobs_of(logits, tokens, truncation, temperature=1.0):
    kept = truncate(logits, tokens, temperature, truncation).float() / temperature
    return kept.log_softmax(-1).gather(1, tokens[:, None])[:, 0]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 1000),
    st.sampled_from([5, 64, 300, 3000]),
    st.sampled_from([0.3, 0.7, 1.5]),
    st.sampled_from([0.05, 0.5, 0.9, 0.97, 1.0]),
    st.sampled_from([0, 1, 2, 20, 5000]),
)
def test_logprobs_and_gradients_are_those_of_transformers(seed, size, temperature, top_p, top_k):
    random, truncation = torch.Generator().manual_seed(seed), Truncation(top_p, top_k)
    spreads = torch.tensor([[0.3], [1.0], [2.0], [6.0]])
    logits = (torch.randn(4, size, generator=random) * spreads).requires_grad_()
    theirs = warped(logits, temperature, truncation).log_softmax(-1)
    tokens = torch.multinomial(theirs.exp(), 1, generator=random)[:, 0]
    for first in (tokens, logits.argmax(-1)):
        kept = truncate(logits, first, temperature, truncation)
        assert torch.equal(kept.isfinite(), theirs.isfinite())
    expected = theirs.gather(1, tokens[:, None])[:, 0]
    found = logprobs_of(logits, tokens, truncation, temperature)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (found, expected)))


@pytest.mark.parametrize(
    ("truncation", "sampler", "trainer", "token"),
    [
        (Truncation(top_p=0.9), [0.8999, 0.08, 0.0201], [0.9001, 0.08, 0.0199], 1),
        (Truncation(top_p=0.7), [0.6, 0.2001, 0.1999], [0.6, 0.1999, 0.2001], 1),
        (Truncation(top_k=2), [0.4, 0.3001, 0.2999], [0.4, 0.2999, 0.3001], 1),
    ],
)
def test_a_token_just_outside_the_trainers_nucleus_keeps_the_samplers_logprob(
    truncation, sampler, trainer, token
):
    sampler, trainer = torch.tensor([sampler]).log(), torch.tensor([trainer]).log()
    assert warped(trainer, 1.0, truncation)[0, token] == -math.inf
    expected = warped(sampler, 1.0, truncation).log_softmax(-1)[0, token].item()
    found = logprobs_of(trainer, torch.tensor([token]), truncation).item()
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("truncation", [Truncation(0.9), Truncation(1, 5), Truncation(0.95, 20)])
def test_rounding_to_bf16_gives_about_the_gap_that_it_gives_without_a_cut(truncation):
    random = torch.Generator().manual_seed(0)
    logits = torch.randn(4000, 200, generator=random) * 3 + 10

    def gaps(truncation):
        sampler = warped(logits, 0.7, truncation).log_softmax(-1)
        tokens = torch.multinomial(sampler.exp(), 1, generator=random)
        trainer = logprobs_of(logits.bfloat16(), tokens[:, 0], truncation, 0.7)
        return (trainer - sampler.gather(1, tokens)[:, 0]).abs()

    cut, whole = gaps(truncation), gaps(WHOLE)
    assert cut.mean() < 1.1 * whole.mean()
    assert cut.max() < whole.max() - math.log(truncation.top_p)


def test_a_token_far_outside_has_a_finite_logprob_and_gradient():
    logits = torch.tensor([[200.0, 0.0, -200.0]], requires_grad=True)
    found = logprobs_of(logits, torch.tensor([2]), Truncation(0.9))
    assert found.item() == pytest.approx(-400)
    assert torch.autograd.grad(found, logits)[0].tolist() == [[-1, 0, 1]]


def test_the_logprobs_of_trainer_compile_take_cut_logits_too():
    logits = torch.randn(3, 50, generator=torch.Generator().manual_seed(0)).requires_grad_()
    tokens, truncation = torch.arange(3), Truncation(0.5)
    found = _token_logprobs(truncate(logits, tokens, 0.7, truncation), tokens, 0.7)
    expected = logprobs_of(logits, tokens, truncation, 0.7)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (found, expected)))


def test_among_equals_the_sampled_token_is_the_one_that_is_kept():
    kept = truncate(torch.zeros(4, 4), torch.arange(4), 1.0, Truncation(0.2))
    assert torch.equal(kept.isfinite(), torch.eye(4).bool())


def test_logits_that_are_not_numbers_are_not_hidden():
    logits = torch.zeros(1, 100).index_fill(1, torch.tensor([7]), math.nan)
    for truncation in (Truncation(0.5), Truncation(0.5, 3)):
        assert logprobs_of(logits, torch.tensor([0]), truncation).isnan()


def test_the_cut_does_not_depend_on_the_chunks(monkeypatch):
    logits = torch.randn(7, 100, generator=torch.Generator().manual_seed(0))
    tokens, truncation = torch.arange(7), Truncation(0.9)
    at_once = truncate(logits, tokens, 1.0, truncation)
    monkeypatch.setattr(module, "_LOGITS_AT_ONCE", 300)
    assert torch.equal(truncate(logits, tokens, 1.0, truncation), at_once)
    assert truncate(logits[:0], tokens[:0], 1.0, truncation).shape == (0, 100)


def test_by_default_the_logits_are_left_alone():
    logits = torch.zeros(1, 3)
    assert truncate(logits, torch.tensor([0]), 1.0, Truncation()) is logits
