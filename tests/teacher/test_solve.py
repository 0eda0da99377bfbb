"""The teacher's kernels against PyTorch, in Triton's interpreter."""

import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from triton.runtime.jit import JITFunction

from rl.graphs.flatten import flatten
from rl.teacher import covers, solve
from tests.blocks import Calling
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
            equal_nan=True,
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


_STEPS = (
    "({} * y).tanh()",
    "({} - z)",
    "{}.sum({d}, True)",
    "{}.amax({d}, True)",
    "{}.var({d}, correction=0, keepdim=True)",
    "{}.logsumexp({d}, True)",
    "{}.softmax({d})",
    "{}.cumsum({d})",
    "{}.flip({d})",
    "(x - {})",
)


@settings(max_examples=40)
@given(st.lists(st.sampled_from([1, 2, 3, 5]), min_size=1, max_size=5), st.randoms())
def test_any_steps_on_any_strides_are_right(interpreted, load, shape, random):
    def tensor(broadcast):
        sizes = [1 if broadcast and random.random() < 0.5 else size for size in shape]
        order = random.sample(range(len(shape)), len(shape))
        gaps = random.choice((1, 1, 2))
        return torch.empty_permuted([gaps * n for n in sizes], order).normal_()[
            (slice(None, None, gaps),) * len(shape)
        ]

    torch.manual_seed(0)
    expression, tensors = "x", [tensor(False), tensor(True), tensor(True)]
    for _ in range(random.randint(1, 4)):
        expression = random.choice(_STEPS).format(expression, d=random.randrange(len(shape)))
    expression += " + z"
    graph = graph_of(expression, tensors)
    (found,) = compare(load, expression, graph, tensors)
    assert found.permute(graph.outputs[0].order).is_contiguous()


@pytest.mark.parametrize("large", ["4x3x6", "4096x3x100000"])
def test_nan_and_infinity_are_handed_on_as_pytorch_does(interpreted, load, large):
    expression = "x.relu(), x.clamp(-1, 1), F.hardsigmoid(x), x.amax(2), *x.min(2), x.argmax(2)"
    expression += ", x.var(2), x.logsumexp(2), x.softmax(2), F.max_pool1d(x, 2)"
    (x,) = drawn("4x3x6")
    x[0, 0, 2], x[1, 0], x[2, 0], x[3, 0, 4] = torch.nan, torch.nan, -torch.inf, torch.inf
    compare(load, expression, graph_of(expression, drawn(large, "meta")), [x])


def test_inputs_of_other_strides_than_the_graphs_are_right_too(interpreted, load):
    expression = "x.softmax(1) * y"
    compare(load, expression, graph_of(expression, drawn("2x3x4x5c 5")), drawn("2x3x4x5t 5s"))


def test_a_size_that_may_change_is_read_from_the_tensors(interpreted, load):
    expression = "(x.view(x.shape[0], 2, 3).sum(2) / x.shape[0]).flatten().softmax(0)"
    torch._dynamo.mark_dynamic(x := torch.randn(5, 6), 0)
    graph = flatten(Calling(function_of(expression, 1)), [x])
    compare(load, expression, graph, drawn("9x6"))


@pytest.mark.parametrize(
    ("expression", "large", "small"),
    [
        (
            "F.gelu(F.linear(x, y, z)) * u",
            "8x512x1024h 512x1024h 512h 8x1x1h",
            "2x9x45h 7x45h 7h 2x1x1h",
        ),
        ("(x @ y + z).softmax(1)", "128x8192 8192x128 128x128", "9x300 300x7 9x7"),
    ],
)
def test_a_large_product_has_the_tuned_form(interpreted, load, expression, large, small):
    graph = graph_of(expression, drawn(large, "meta"))
    assert "def product(" in solve(graph)
    compare(load, expression, graph, drawn(small))


def test_a_product_keeps_float32_where_tf32_is_not_allowed():
    source = solve(graph_of("x @ y", drawn("1024x1024 1024x1024", "meta")), allow_tf32=False)
    assert source.count("tl.dot(") == source.count('input_precision="ieee"') == 1


@pytest.mark.parametrize(
    ("expression", "shapes", "reach"),
    [
        ("x.relu()", "65536x65536", 2**32),
        ("x * y", "64x64x1024x1024 64x1x1", 2**32),
        ("x.softmax(1)", "1048576x4096", 2**32),
        ("x.sum(0)", "64x67108864", 2**32),
        ("x.amax(1)", "256x16x1048576", 2**32),
        ("F.max_pool2d(x, 2)", "64x64x1024x1024", 2**32),
        ("x @ y", "67108864x64 64x64", 2**32),
    ],
)
def test_the_last_program_reaches_past_32_bits(
    interpreted, load, monkeypatch, expression, shapes, reach
):
    """Tensors without data lie at address 0, and nothing is really read."""
    tensors, run, farthest = drawn(shapes, "meta"), JITFunction.run, []

    def access(pointers, *others):
        farthest.append(int(pointers.data.max()) // 4)
        assert farthest[-1] < 2 * reach
        return type(pointers)(pointers.data.astype("float32") * 0, pointers.get_element_ty())

    def last_only(kernel, *given, grid, **named):
        last = [size - 1 for size in (*grid, 1, 1)[:3]]
        monkeypatch.setattr(interpreted, "set_grid_idx", lambda *_: None)
        interpreted.grid_idx = last
        run(kernel, *given, grid=(1,), **named)

    monkeypatch.setattr(JITFunction, "run", last_only)
    monkeypatch.setattr(interpreted, "create_masked_load", access)
    monkeypatch.setattr(interpreted, "create_masked_store", access)
    load(solve(graph_of(expression, tensors)))(*tensors)
    assert max(farthest) >= reach - 1


@pytest.mark.parametrize(
    ("expression", "shapes"),
    [
        ("x.sort(1)[0]", "3x5"),
        ("(x > 0).max(1)[1]", "3x5"),
        ("x & y", "5i 5i"),
        ("x.double().exp()", "3x5"),
        ("x + x.T", "4x4"),
        ("x.sum(1) + x", "4x4"),
        ("x.relu().view(6, 4).sum(0)", "4x6"),
        ("x // 2, x + 1", "5i"),
        ("x.div(2, rounding_mode='floor')", "5"),
        ("x.add_(1)", "5"),
        ("x.exp()", "0x3"),
        ("F.adaptive_avg_pool2d(x, 3)", "1x2x7x7"),
        ("F.cross_entropy(x, y, label_smoothing=0.1)", "9x3 9i"),
        ("x.argmax()", "8192x8192"),
    ],
)
def test_what_the_table_lacks_has_no_solution(expression, shapes):
    assert not covers(graph_of(expression, drawn(shapes, "meta")))


def test_the_teacher_imports_no_torch():
    code = "import sys, rl.teacher; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
