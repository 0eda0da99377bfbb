import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rl.training import long_attention
from rl.training.operations import Operations
from rl.training.packing import pack
from tests.tiny_models import batch_of
from tests.training.test_packing import tokens


def segments_of(pairs):
    [[rows]] = pack(batch_of(pairs), budget=1 << 20)
    return rows.segments


def with_gradients(attend, segments, dtype=torch.float32, size=4):
    torch.manual_seed(0)
    rows, device = sum(segments.query_lengths), segments.key_rows.device
    *inputs, weights = (torch.randn(rows, heads, size, device=device) for heads in (4, 2, 2, 4))
    inputs = [each.to(dtype).requires_grad_() for each in inputs]
    output = attend(*inputs, segments).float()
    return output, *(each.float() for each in torch.autograd.grad(output, inputs, weights))


@given(st.lists(st.tuples(tokens, tokens), min_size=1, max_size=6))
def test_padding_changes_no_value_and_no_gradient(pairs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_attention, "_LENGTH_STEP", 4)
        found = with_gradients(long_attention.attend_apart, segments_of(pairs))
    torch.testing.assert_close(found, with_gradients(Operations().attention, segments_of(pairs)))


@pytest.mark.parametrize(
    ("prompt", "reply", "chosen"),
    [(1, 4096, True), (500, 3400, True), (1024, 1024, False), (8000, 1000, False)],
)
def test_it_is_chosen_for_long_replies_alone(prompt, reply, chosen):
    segments = segments_of([([9] * prompt, [token] * reply) for token in range(4)])
    assert long_attention.quicker_apart(segments) == chosen


@pytest.mark.gpu
def test_cudnn_is_off_by_no_more_than_flash_attention():
    [[rows]] = pack(batch_of([([9] * 500, [1] * 3400), ([9] * 500, [2] * 3597)]), budget=1 << 20)
    segments = rows.to(torch.device("cuda")).segments
    exact = with_gradients(Operations().attention, segments, size=128)
    flash = with_gradients(Operations().attention, segments, torch.bfloat16, 128)
    found = with_gradients(long_attention.attend_apart, segments, torch.bfloat16, 128)
    for ours, theirs, wanted in zip(found, flash, exact, strict=True):
        assert (ours - wanted).norm() < 1.5 * (theirs - wanted).norm()
