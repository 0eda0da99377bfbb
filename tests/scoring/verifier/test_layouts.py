"""Which results have a layout that the reference asked for."""

import pytest
import torch
import torch.nn.functional as F

from rl.scoring.verifier.layouts import LayingOut


def asked(expression):
    names = {"torch": torch, "F": F, "last": torch.channels_last, "plain": torch.contiguous_format}
    names |= {"x": torch.rand(2, 3, 4, 4), "w": torch.rand(3, 3, 1, 1), "m": torch.rand(4, 4)}
    with LayingOut() as layouts:
        result = eval(expression, names)
    return layouts.strides_of([result]) == {0: result.stride()}


@pytest.mark.parametrize(
    "expression",
    [
        "m.t().contiguous()",
        "m.contiguous()",
        "m.t().clone(memory_format=plain)",
        "torch.clone(input=m.t(), memory_format=plain)",
        "x.to(memory_format=last)",
        "x.to(torch.float16, memory_format=last)",
        "2 * m.t().contiguous().relu() + m[0]",
        "m.t().contiguous().softmax(1).mul_(2)",
        "x.contiguous(memory_format=last).sigmoid()",
        "x.transpose(1, 2).contiguous().view(2, -1).exp()",
        "(y := m.t().contiguous()) @ m + y",
    ],
)
def test_a_layout_that_was_asked_for_holds_however_and_whenever_it_was(expression):
    assert asked(expression)


@pytest.mark.parametrize(
    "expression",
    [
        "m.t().relu()",
        "m.t().clone()",
        "m.t().clone(memory_format=torch.preserve_format)",
        "m.t().to(memory_format=plain)",  # PyTorch leaves it as it is.
        "m.contiguous().relu()",  # Nothing was copied.
        "m.t().contiguous().t()",
        "m.t().contiguous().sum(0)",
        "m.t().contiguous() @ m",
        "F.linear(m.t().contiguous(), m).relu()",
        "F.conv2d(x.transpose(2, 3).contiguous(), w).relu()",
        "x.contiguous(memory_format=last).flatten()[::2].relu()",
        "m.t().contiguous().to_sparse().to_dense()",
        "torch.nested.as_nested_tensor([*m.t().contiguous()]).relu().to_padded_tensor(0.0)",
        "m.relu().type_as(m.t().contiguous())",
        "m.half().to(m.t().contiguous())",
        "torch.tensordot(m.t().contiguous(), m, 1)",
        "torch.ops.aten.mm.default(m.t().contiguous(), m)",
    ],
)
def test_any_other_layout_is_free(expression):
    assert not asked(expression)
