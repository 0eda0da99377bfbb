import copy

import pytest
import torch
import torch.nn.functional as F

from rl.graphs.flatten import Untraceable, arguments, as_call, by_name, flatten
from rl.graphs.spelling import as_function, function_source, problem_source
from tests.blocks import Calling, llama_block, resnet_block


def body(function, *shapes):
    graph = flatten(Calling(function), [torch.randn(shape) for shape in shapes])
    return function_source(graph, "f")


@pytest.mark.parametrize("block", [llama_block, resnet_block])
def test_a_flat_block_gives_the_same_outputs_and_buffers(block):
    model, inputs = block()
    twin, graph = copy.deepcopy(model), flatten(model, inputs)
    args, kwargs = as_call(by_name(model, inputs))
    [output] = as_function(graph)(*arguments(graph, twin, inputs))
    assert torch.equal(output, model(*args, **kwargs))
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert {graph.weights[each.name] for each in graph.changed} == set(dict(model.named_buffers()))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (lambda x: F.relu(x + 1, inplace=True), lambda x: x.add(1).relu()),
        (lambda x: F.softmax(x, dim=-1), lambda x: x.softmax(1)),
        (lambda x: x.t().flatten(), lambda x: x.transpose(-1, 0).reshape(12)),
        (lambda x: x.square().sum(), lambda x: torch.sum(x**2, (1, -2))),
        (lambda x: F.dropout(x, training=False).float().exp(), torch.exp),
    ],
)
def test_an_operator_has_one_spelling(one, other):
    assert body(one, (3, 4)) == body(other, (3, 4))


@pytest.mark.parametrize(
    "function",
    [F.mse_loss, F.binary_cross_entropy_with_logits, F.cross_entropy, F.smooth_l1_loss],
)
def test_a_loss_keeps_its_reduction(function):
    x, y = torch.rand(2, 3, 4)
    torch.testing.assert_close(
        as_function(flatten(Calling(function), [x, y]))(x, y)[0], function(x, y)
    )


def test_a_write_that_a_view_sees_stays_a_write():
    def function(x):
        y = x + 1
        y[0].mul_(3)
        return y

    x = torch.randn(3, 4)
    assert torch.equal(as_function(flatten(Calling(function), x))(x)[0], function(x))


def test_the_problem_draws_the_real_types_and_strides():
    inputs = [
        torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        torch.randn(4, 10).bfloat16()[:, ::2],
        torch.randn(5).expand(4, 5),
    ]
    problem = {}
    exec(problem_source(flatten(Calling(lambda x, y, z: x * y - z), inputs)), problem)
    for drawn, given in zip(problem["get_inputs"](), inputs, strict=True):
        assert (drawn.shape, drawn.stride()) == (given.shape, given.stride())
        assert drawn.dtype == given.dtype


def test_a_marked_dimension_is_a_size_within_the_branch_that_was_taken():
    x = torch.randn(6, 4)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=50)
    graph = flatten(Calling(lambda x: x.flatten() if x.shape[0] < 10 else -x), [x])
    assert graph.sizes == {"n0": (6, 2, 9)}
    assert as_function(graph)(torch.randn(9, 4), 9)[0].shape == (36,)


def test_a_size_ends_where_a_branch_on_its_remainder_would_turn():
    x = torch.randn(8, 4)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=64)
    graph = flatten(Calling(lambda x: x + 1 if x.shape[0] % 8 == 4 else -x), [x])
    assert graph.sizes == {"n0": (8, 5, 11)}


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: (x * 2).detach_() + x, "detaches"),
        (lambda x: torch._assert_async(x.isfinite().all()) or -x, "assert_async"),
    ],
)
def test_what_a_graph_would_lose_is_refused(function, words):
    with pytest.raises(Untraceable, match=words):
        flatten(Calling(function), torch.randn(3))


def test_a_branch_on_values_is_refused_with_its_cause():
    with pytest.raises(Untraceable, match=r"cannot trace Calling: .*data-dependent"):
        flatten(Calling(lambda x: x if x.sum() > 0 else -x), torch.randn(3))
