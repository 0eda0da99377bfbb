import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rl.scoring.verifier import variations
from rl.scoring.verifier.tolerance import expect, expect_as_kernelbench

SEEDS = st.integers(0, 2**31)
SCALES = st.sampled_from([1e-20, 1e-6, 1.0, 1e6, 1e20])


def normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@given(SEEDS, SCALES)
def test_another_order_of_summation_passes_at_any_scale(seed, scale):
    x = normal(seed, 300, 2000) * scale
    expected = expect(x.sum(1), x.double().sum(1), "float32")
    one_by_one = torch.from_numpy(x.numpy().cumsum(1)[:, -1])
    assert expected.accepts(one_by_one)


@given(SEEDS, SCALES)
def test_zeros_and_a_thousandth_too_much_fail_at_any_scale(seed, scale):
    x = normal(seed, 1000) * scale
    expected = expect(x, x.double(), "float32")
    assert not expected.accepts(torch.zeros_like(x))
    assert not expected.accepts(x * 1.001)


@given(SEEDS, st.sampled_from([(torch.float32, torch.float16), (torch.float16, torch.bfloat16)]))
def test_the_next_type_down_fails(seed, dtypes):
    dtype, coarser = dtypes
    x = normal(seed, 100_000).to(dtype)
    expected = expect(x, x.double(), str(dtype).removeprefix("torch."))
    assert not expected.accepts(x.to(coarser).to(dtype))


def test_one_huge_element_does_not_excuse_the_others():
    x = torch.ones(100_000)
    x[0] = 1e6
    expected = expect(x * (1 + 1e-7), x.double(), "float32")
    assert not expected.accepts(torch.where(x > 1, x, 1.01))


@pytest.mark.parametrize("filler", [-1e4, -1e9, torch.finfo(torch.float32).min])
def test_a_mask_as_an_output_must_be_that_mask(filler):
    mask = torch.full((11, 11), filler).triu(1)
    expected = expect(mask, mask.double(), "float32")
    assert expected.accepts(mask)
    for wrong in (mask.T, torch.zeros_like(mask), mask.where(mask != 0, 0.01)):
        assert not expected.accepts(wrong)
    hidden = torch.full_like(mask, filler)
    assert not expect(hidden, hidden.double(), "float32").accepts(mask)


def test_a_noisy_reference_widens_the_tolerance():
    exact = torch.ones(1000, dtype=torch.float64)
    noisy, other = ((exact + 1e-3 * normal(seed, 1000)).float() for seed in (0, 1))
    assert expect(noisy, exact, "float32").accepts(other)
    assert not expect(exact.float(), exact, "float32").accepts(other)


def test_a_threshold_that_rounding_crosses_excuses_only_that_element():
    own, exact = torch.tensor([1.0, 1, 1]), torch.tensor([0.0, 1, 1]).double()
    expected = expect(own, exact, "float32")
    assert expected.accepts(own)
    assert expected.accepts(exact)
    assert not expected.accepts(torch.tensor([1.0, 1.001, 1]))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -1e30])
def test_infinity_must_be_where_the_reference_has_it(value):
    x = torch.tensor([-torch.inf, 1.0])
    expected = expect(x, x.double(), "float32")
    assert expected.accepts(x)
    assert not expected.accepts(torch.tensor([value, 1.0]))
    assert not expected.accepts(torch.tensor([-torch.inf, value]))


def test_integers_must_be_exact():
    x = torch.tensor([2**60, 5])
    assert expect(x, x, "float32").accepts(x)
    assert not expect(x, x, "float32").accepts(x + torch.tensor([1, 0]))


@given(SEEDS, st.floats(0, 4e-4))
def test_kernelbench_mode_agrees_with_allclose(seed, error):
    x = normal(seed, 50)
    other = x + error * normal(seed + 1, 50) / 4
    assert expect_as_kernelbench(x).accepts(other) == torch.allclose(other, x, 1e-4, 1e-4)


@given(SEEDS)
def test_variations_keep_a_matrix_symmetric_and_its_zeros(seed):
    x = normal(seed, 20, 20).abs().triu(2)
    x = x + x.T
    for variation in [*variations.SIGNED, *variations.LARGE, *variations.EDGES]:
        changed = variation.change(x)
        assert torch.equal(changed, changed.T)
        assert torch.equal(changed == 0, x == 0)
    assert (variations.SIGNED[0].change(x) < 0).any()
