import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rl.scoring.verifier import at_once, tolerance

_ODD = (torch.nan, torch.inf, -torch.inf, 0.0)


def trial(seed, kind, error, odd):
    draw = torch.Generator().manual_seed(seed)
    exact = torch.randn(((), (3, 5))[seed % 3 > 0], generator=draw, dtype=torch.float64)
    own = exact.bfloat16() if kind == "bfloat16" else exact.half()
    if kind == "exact":
        expected = tolerance.expect_exactly(own, exact)
    elif kind == "finite":
        expected = tolerance.expect_finite(own, None, "float16")
    else:
        expected = tolerance.expect(own, exact, kind)
    output = own * (1 + error)
    if odd is not None:
        output.view(-1)[-1] = odd
    return expected, output


_TRIALS = st.builds(
    trial,
    st.integers(0, 99),
    st.sampled_from(["float16", "bfloat16", "exact", "finite"]),
    st.sampled_from([0, 1e-3, 4e-3, 1e-2, 0.1]),
    st.sampled_from([None] * 4 + [*_ODD]),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(_TRIALS, min_size=1, max_size=8))
def test_outputs_pass_together_just_where_they_pass_alone(trials):
    expected, outputs = zip(*trials, strict=True)
    alone = {at for at, (e, output) in enumerate(trials) if e.accepts(output) and not e.drift}
    before = [each.clone() for each in (*outputs, *(e.values for e in expected))]
    assert at_once.accepted(trials) == alone
    after = [*outputs, *(each.values for each in expected)]
    torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("changed", "cleared"), [(None, range(6)), (1, (4, 5)), (5, range(4))])
def test_a_changed_input_leaves_its_batch_in_doubt(changed, cleared, monkeypatch):
    monkeypatch.setattr(at_once, "_MOST_ELEMENTS", 24)
    inputs = [torch.tensor([0.0, torch.nan, number]).expand(2, 3) for number in range(6)]
    now = [each.clone() for each in inputs]
    if changed:
        now[changed][1, 0] = -0.0
    assert at_once.unchanged(list(zip(inputs, now, strict=True))) == set(cleared)
