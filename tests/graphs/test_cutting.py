import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from rl.graphs.cutting import cut, sizes_to_try, work_in
from rl.graphs.flatten import arguments, flatten
from rl.graphs.gradient import gradient_of
from rl.graphs.graph import CALL
from rl.graphs.layouts import biases_apart, channels_last, measured
from rl.graphs.spelling import as_function, drawn
from tests.blocks import Calling, resnet_block

STEPS = [
    lambda a, b: a * b,
    lambda a, b: a.t() - b,
    lambda a, b: a @ b,
    lambda a, b: a.tanh(),
    lambda a, b: a.t(),
    lambda a, b: a - b.mean(0),
    lambda a, b: torch.cat([a[:1], b[1:]]),
    lambda a, b: a.mul_(0.5),
]


def anything(_):
    return True


def fragments_of(function, *inputs):
    graph = measured(flatten(Calling(function), inputs), inputs)
    return list(cut(graph, anything).fragments.values())


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), *[st.integers(0, 9)] * 2), min_size=2, max_size=9),
    st.integers(1, 5),
)
def test_any_cut_goes_back_together(steps, most):
    def function(x):
        made = [x + 1]
        for step, one, other in steps:
            made.append(step(made[one % len(made)], made[other % len(made)]))
        return made[-1], made[len(made) // 2]

    x = torch.linspace(-1, 1, 9).view(3, 3)
    parts = cut(flatten(Calling(function), x), lambda each: work_in(each) <= most)
    assert all(work_in(each) <= most for each in parts.fragments.values())
    torch.testing.assert_close(as_function(parts.graph, parts.fragments)(x), function(x))


def test_equal_fragments_are_one_and_products_stay_outside():
    model = nn.Sequential(*(each for _ in range(3) for each in (nn.Linear(4, 4), nn.GELU())))
    parts = cut(flatten(model, torch.randn(2, 4)), anything)
    [name] = parts.fragments
    assert [node.op for node in parts.graph.nodes] == ["linear", CALL + name] * 3


def test_a_fragment_meets_both_signs_unless_it_has_no_result_there():
    [fragment] = fragments_of(lambda x, y: x.relu() * y.log(), *torch.rand(2, 50))
    x, y = drawn(fragment, "cpu")
    assert x.min() < 0 < y.min()


def test_channels_last_converts_once_and_gives_the_same_results_in_the_same_layout():
    block, [x] = resnet_block()
    model = nn.Sequential(nn.Conv2d(4, 4, 1), block)
    twin, graph = copy.deepcopy(model), flatten(model, x)
    tensors = arguments(graph, twin, x)
    parts = cut(channels_last(measured(biases_apart(graph), tensors), tensors), anything)
    assert [node.op for node in parts.graph.nodes].count("contiguous") == 1
    assert {each.inputs[0].order for each in parts.fragments.values()} == {(0, 2, 3, 1)}
    [result] = as_function(parts.graph, parts.fragments)(*tensors)
    torch.testing.assert_close(result, model(x), check_stride=True)
    torch.testing.assert_close(twin.state_dict(), model.state_dict())


@pytest.mark.parametrize("norm", [nn.BatchNorm1d(4), nn.GroupNorm(2, 4), nn.LayerNorm(5)])
def test_a_gradient_is_autograds_at_every_size(norm):
    # The batch equals the channels, and must not be taken for them.
    x = torch.randn(4, 4, 5)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=9)
    model = nn.Sequential(norm, nn.LeakyReLU())
    graph = flatten(model, x)
    [fragment] = cut(graph, anything).fragments.values()
    gradient, weights = gradient_of(fragment), arguments(graph, model, x)[1:]
    for sizes in sizes_to_try(fragment):
        x, seed = torch.randn(2, sizes["n0"], 4, 5)
        inputs = [x.requires_grad_(), *weights]
        read = [inputs[at] for at in gradient.reads]
        found = as_function(gradient.graph)(*read, seed, sizes["n0"])
        wanted = torch.autograd.grad(model(x), [x, norm.weight, norm.bias], seed)
        torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)
