"""The teacher's kernels against PyTorch, in Triton's interpreter."""

import pytest
import torch

from rl.teacher import solve
from tests.teacher.cases import BY_LAYOUT, BY_OPERATOR, drawn, function_of, graph_of


def compare(load, expression, graph, tensors):
    source = solve(graph)
    assert source, expression
    exact = [each.double() if each.is_floating_point() else each for each in tensors]
    function = function_of(expression, len(tensors))
    expected, found = (
        each if isinstance(each, tuple) else (each,)
        for each in (function(*exact), load(source)(*tensors))
    )
    for at, (value, right, own) in enumerate(zip(graph.outputs, expected, found, strict=True)):
        assert str(own.dtype) == f"torch.{value.dtype}"
        error = 1e-4 if value.dtype == "float32" else 3e-2
        size = right.double().nan_to_num(0, 0, 0).abs().mean().item()
        torch.testing.assert_close(
            own.double(),
            right.double(),
            rtol=error,
            atol=error * size,
            msg=lambda text, at=at: f"Result {at}: {text}\n{source}",
        )
    return found


@pytest.mark.parametrize(("expression", "shapes"), BY_OPERATOR)
def test_an_operator_computes_what_pytorch_does(interpreted, load, expression, shapes):
    torch.manual_seed(0)
    tensors = drawn(shapes)
    compare(load, expression, graph_of(expression, tensors), tensors)


@pytest.mark.parametrize(("expression", "large", "small"), BY_LAYOUT)
def test_a_layout_is_right_at_other_sizes_than_chose_it(
    interpreted, load, expression, large, small
):
    torch.manual_seed(0)
    compare(load, expression, graph_of(expression, drawn(large, "meta")), drawn(small))
