"""Each loss against a case worked out from its paper's formula, in plain Python."""

import math
import operator
from dataclasses import fields

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rl.config.training import LossConfig
from rl.loss.advantages import centred, standardised
from rl.loss.policy_loss import PolicyTokens
from rl.loss.registry import LOSSES
from rl.loss.terms import kl_estimate

# One group of three replies, with rewards 1, 0 and 0.5: their mean is 0.5 and their std 0.5.
REWARDS = [1.0, 0.0, 0.5]
# π/π_old of each token. The first reply meets the upper clip, the second the lower.
RATIOS = [[1.0, 1.25, 1.5], [0.7, 1.4], [1.1]]
# π_ref/π of each token.
REFERENCE_RATIOS = [[1.0, 2.0, 0.5], [1.0, 4.0], [0.25]]
MAX_NEW_TOKENS = 4


def flat(rows):
    return torch.tensor([value for row in rows for value in row], dtype=torch.float64)


def evaluate(name, sampler_ratio=1.0, **settings):
    loss = LOSSES[name](LossConfig(name=name, **settings), MAX_NEW_TOKENS)
    lengths = torch.tensor([len(row) for row in RATIOS])
    old = torch.full((6,), -3.0, dtype=torch.float64)
    logprobs = (old + flat(RATIOS).log()).requires_grad_()
    share = loss(
        PolicyTokens(
            logprobs=logprobs,
            old_logprobs=old,
            sampler_logprobs=old - math.log(sampler_ratio),
            reference_logprobs=logprobs.detach() + flat(REFERENCE_RATIOS).log(),
            advantages=loss.advantages(flat([REWARDS])).repeat_interleave(lengths),
            denominators=loss.denominators(lengths.double()).repeat_interleave(lengths),
            sequence_ids=torch.repeat_interleave(lengths),
        )
    )
    share.total.backward()
    return share, logprobs.grad.tolist()


def close(value):
    return pytest.approx(value, rel=1e-5, abs=1e-12)


def test_grpo_averages_each_reply_and_subtracts_the_kl():
    share, gradient = evaluate("grpo")
    # A = (1, -1, 0). With ε = 0.2: min(ρA, clip(ρ)A) = (1, 1.2, 1.2), (-0.8, -1.4), (0).
    surrogate = ((1 + 1.2 + 1.2) / 3 + (-0.8 - 1.4) / 2 + 0) / 3
    kl = sum(sum(r - math.log(r) - 1 for r in row) / len(row) for row in REFERENCE_RATIOS) / 3
    assert share.kl.item() == close(kl)
    assert share.total.item() == close(-(surrogate - 0.04 * kl))
    # d(ρA)/d log π = ρA where the clip is idle, and d KL/d log π = 1 - π_ref/π.
    assert gradient == close(
        [
            -(1.0 - 0.04 * 0) / 9,
            -(0 - 0.04 * -1) / 9,
            -(0 - 0.04 * 0.5) / 9,
            -(0 - 0.04 * 0) / 6,
            -(-1.4 - 0.04 * -3) / 6,
            -(0 - 0.04 * 0.75) / 3,
        ]
    )
    assert share.clipped_tokens == 3


def test_dapo_averages_all_tokens_and_clips_higher():
    share, gradient = evaluate("dapo")
    assert share.total.item() == close(-(1 + 1.25 + 1.28 - 0.8 - 1.4 + 0) / 6)
    assert gradient == close([-1 / 6, -1.25 / 6, 0, 0, 1.4 / 6, 0])


def test_dr_grpo_divides_by_neither_length_nor_spread():
    share, gradient = evaluate("dr_grpo")
    # A = (0.5, -0.5, 0), over 3 replies of at most 4 tokens.
    assert share.total.item() == close(-0.5 * (1 + 1.2 + 1.2 - 0.8 - 1.4) / 12)
    assert gradient == close([-0.5 / 12, 0, 0, 0, 0.5 * 1.4 / 12, 0])


def test_gspo_gives_each_reply_one_ratio_and_clips_it_whole():
    share, gradient = evaluate("gspo", clip_low=0.1, clip_high=0.2)
    # The first reply's ratio, 1.875^(1/3) = 1.233, is clipped; the second's is √0.98.
    second = math.sqrt(0.7 * 1.4)
    assert share.total.item() == close(-(1.2 - second + 0) / 3)
    assert gradient == close([0, 0, 0, second / 2 / 3, second / 2 / 3, 0])


def test_cispo_caps_the_weight_and_keeps_every_gradient():
    share, gradient = evaluate("cispo", clip_high=0.3)
    weights = [1.0, 1.25, 1.3, -0.7, -1.3, 0]
    logprobs = (flat(RATIOS).log() - 3).tolist()
    assert share.total.item() == close(-sum(map(operator.mul, weights, logprobs)) / 6)
    assert gradient == close([-weight / 6 for weight in weights])


@pytest.mark.parametrize(
    ("sampler_ratio", "cap", "weight"), [(0.5, 2.0, 0.5), (1.5, 2.0, 1.5), (9, 2.0, 2), (9, 0.0, 1)]
)
def test_importance_weights_scale_the_gradient_up_to_their_cap(sampler_ratio, cap, weight):
    _, plain = evaluate("dapo")
    _, weighted = evaluate("dapo", sampler_ratio, importance_cap=cap)
    assert weighted == close([weight * value for value in plain])


@given(
    st.sampled_from(sorted(LOSSES)),
    st.lists(st.integers(1, 9), min_size=2, max_size=6),
    st.integers(0, 1000),
)
def test_any_split_of_the_sequences_adds_up_to_the_whole(name, lengths, seed):
    torch.manual_seed(seed)
    loss, counts = LOSSES[name](LossConfig(name=name, kl_weight=0.1), 9), torch.tensor(lengths)
    values = -torch.rand(5, sum(lengths), dtype=torch.float64)
    whole = PolicyTokens(
        *values,
        loss.denominators(counts.double()).repeat_interleave(counts),
        torch.repeat_interleave(counts),
    )
    side = (torch.rand(len(lengths)) < 0.5).repeat_interleave(counts)
    parts = [
        PolicyTokens(*(getattr(whole, entry.name)[chosen] for entry in fields(whole)))
        for chosen in (side, ~side)
    ]
    assert sum(loss(part).total.item() for part in parts) == close(loss(whole).total.item())


@given(st.floats(-1e6, 1e6), st.integers(1, 12))
def test_equal_rewards_have_no_advantage_at_all(reward, count):
    rewards = torch.full((count,), reward, dtype=torch.float64)
    assert not centred(rewards).any() and not standardised(rewards).any()


def test_the_kl_estimate_averages_to_the_true_divergence():
    torch.manual_seed(0)
    policy, reference = torch.randn(2, 50, dtype=torch.float64).log_softmax(-1)
    exact = torch.distributions.kl_divergence(
        torch.distributions.Categorical(logits=policy),
        torch.distributions.Categorical(logits=reference),
    )
    assert (policy.exp() * kl_estimate(policy, reference)).sum().item() == close(exact.item())
