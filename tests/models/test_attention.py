import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rl.models import attention
from rl.models.attention import Scores, attend


def by_definition(queries, keys, values, scores):
    rows = []
    for end, query in enumerate(queries.unbind(2), start=keys.shape[2] - queries.shape[2] + 1):
        start = max(end - scores.window, 0) if scores.window else 0
        seen, held = (each[:, :, start:end].repeat_interleave(2, dim=1) for each in (keys, values))
        found = (seen * query[:, :, None]).sum(-1) * (scores.scale or 0.5)
        found = scores.cap * torch.tanh(found / scores.cap) if scores.cap else found
        rows.append((found.softmax(-1)[..., None] * held).sum(2))
    return torch.stack(rows, dim=2)


def inputs_of(count, length):
    randomness = torch.Generator().manual_seed(0)
    shapes = ((4, count), (2, length), (2, length))
    return [torch.randn(1, *shape, 4, generator=randomness).requires_grad_() for shape in shapes]


@given(
    st.integers(1, 12),
    st.integers(0, 12),
    st.builds(
        Scores,
        st.sampled_from([None, 0.9]),
        st.none() | st.integers(1, 14),
        st.sampled_from([None, None, 1.5]),
    ),
)
def test_blocks_of_queries_change_no_value_and_no_gradient(count, earlier, scores):
    inputs, results = inputs_of(count, count + earlier), []
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_FEW_KEYS", "_QUERIES_AT_ONCE", "_CAPPED_QUERIES_AT_ONCE"):
            patch.setattr(attention, name, 5)
        for function in (attend, by_definition):
            output = function(*inputs, scores)
            results.append((output, *torch.autograd.grad(output.square().sum(), inputs)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("count", "scores"),
    [(4200, Scores()), (2100, Scores()), (4200, Scores(window=600)), (600, Scores(cap=2.0))],
)
def test_a_long_sequence_keeps_nothing_square_for_the_backward_pass(count, scores):
    inputs, kept = inputs_of(count, 4200), {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        assert attend(*inputs, scores).requires_grad
    assert sum(kept.values()) < 3 * sum(each.nbytes for each in inputs)
