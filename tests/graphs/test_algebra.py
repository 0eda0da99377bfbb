import pytest
import torch
from torch.nn.functional import linear

from rl.graphs.algebra import sums_first
from rl.graphs.cutting import cut
from rl.graphs.flatten import arguments, flatten
from rl.graphs.layouts import biases_apart, channels_last, measured
from rl.graphs.spelling import as_function
from rl.teacher import covers
from tests.blocks import Calling


@pytest.mark.parametrize(
    ("function", "rewritten"),
    [
        (lambda x, w, b: linear(x, w, b).sum(-1), True),
        (lambda x, w, b: (linear(x, w, b) / 3 * 0.5).mean(2, keepdim=True).exp(), True),
        (lambda x, w, b: (x @ w.T).sum(2) + (x @ w.T * 2).mean(2), True),
        (lambda x, w, b: linear(x, w, b).sum(1), False),
        (lambda x, w, b: linear(x, w, b[:1]).sum(2), False),
        (lambda x, w, b: linear(x, w, b).relu().sum(2), False),
        (lambda x, w, b: (linear(x, w) * b).sum(2), False),
        (lambda x, w, b: torch.div(2, linear(x, w)).sum(2), False),
        (lambda x, w, b: torch.div(linear(x, w), 2, rounding_mode="floor").sum(2), False),
        (lambda x, w, b: (y := linear(x, w)).sum(2, keepdim=True) + y, False),
    ],
)
def test_a_sum_goes_before_a_product_only_where_that_gives_the_same(function, rewritten):
    inputs = [torch.randn(shape, dtype=torch.float64) for shape in [(2, 3, 4), (5, 4), (5,)]]
    torch._dynamo.mark_dynamic(inputs[0], 0, min=2, max=9)
    graph = flatten(Calling(function), inputs)
    less = sums_first(graph)
    assert (less is not graph) == rewritten
    parts = cut(measured(less, inputs), covers)
    inputs[0] = torch.randn(7, 3, 4, dtype=torch.float64)
    [result] = as_function(parts.graph, parts.fragments)(*inputs, 7)
    torch.testing.assert_close(result, function(*inputs))


def test_no_rewrite_gives_a_value_one_of_the_models_names():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.t0, self.t1 = torch.nn.Conv2d(2, 2, 1), torch.nn.Linear(3, 3)

        def forward(self, t0_input, t0_bare, result0):
            y = self.t1(self.t0(t0_input)).sum(3, keepdim=True) + self.t1(t0_bare)
            return self.t0(y + t0_input), result0 * 2

    model, inputs = Model(), list(torch.randn(3, 2, 2, 3, 3))
    graph = flatten(model, inputs)
    given = arguments(graph, model, inputs)
    for each in (sums_first(graph), biases_apart(graph), channels_last(graph, given)):
        made = {value.name for node in each.nodes for value in node.makes}
        assert each != graph and made.isdisjoint(value.name for value in graph.inputs)
        torch.testing.assert_close(tuple(as_function(each)(*given)), model(*inputs))
