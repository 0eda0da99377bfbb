"""A fragment's gradient, as a second flat graph. It repeats what it needs of the forward pass."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from rl.graphs.cutting import LIBRARY
from rl.graphs.flatten import flatten_traced
from rl.graphs.graph import Graph, Node, Value
from rl.graphs.spelling import as_function

# Spelt out, so that a kernel needs only plain operators, and the Scorer sees each threshold.
_NORMS = ("native_layer_norm", "native_group_norm", "native_batch_norm")
_SPELT_OUT = ["threshold", "hardtanh", "leaky_relu", "elu", "softplus", "mish", "hardswish"]
_SPELT_OUT += ["hardsigmoid", "mse_loss", "smooth_l1_loss", "huber_loss", *_NORMS]


@dataclass(frozen=True)
class Gradient:
    graph: Graph
    reads: tuple[int, ...]
    """Its first inputs are these inputs of the fragment ..."""
    follows: tuple[int, ...]
    """... and the others are the gradients of these outputs."""
    gives: tuple[int, ...]
    """Its outputs are the gradients of these inputs."""

    @property
    def sources(self) -> dict[int, tuple[int, ...]]:
        """Of each output that it follows, the inputs that its gradient reaches."""
        found = {}
        for at, seed in zip(self.follows, self.graph.inputs[len(self.reads) :], strict=True):
            reached = {seed}
            for node in self.graph.nodes:
                reached.update(node.makes if reached.intersection(node.reads) else ())
            pairs = zip(self.gives, self.graph.outputs, strict=True)
            found[at] = tuple(place for place, value in pairs if value in reached)
        return found


def gradient_of(fragment: Graph) -> Gradient | None:
    """None if no output has one."""
    fixed = {x for node in fragment.nodes for x in _statistics(node)}
    follows = [at for at, x in enumerate(fragment.outputs) if x.floating and x not in fixed]
    wanted = [at for at, x in enumerate(fragment.inputs) if x.floating and x not in fixed]
    if not follows or not wanted:
        return None
    outputs = tuple(fragment.outputs[at] for at in follows)
    nodes = tuple(map(_untracked, fragment.nodes))
    forward, count = (
        as_function(replace(fragment, nodes=nodes, outputs=outputs)),
        len(fragment.inputs),
    )
    gives: list[int] = []
    # As a kernel computes. Rounding in between would move a ReLU's input across zero now and then.
    types = {x.dtype for node in nodes for x in (*node.reads, *node.makes) if x.floating}
    wide = types in ({"bfloat16"}, {"float16"}) and not any(x.op in LIBRARY for x in nodes)

    def backward(*given: Any) -> list[Tensor]:
        inputs, sizes = given[:count], given[count + len(follows) :]
        results = forward(
            *(x.float() if wide and x.is_floating_point() else x for x in inputs), *sizes
        )
        pairs = zip(
            results,
            (x.to(y.dtype) for x, y in zip(given[count:], results, strict=False)),
            strict=True,
        )
        if not (live := [pair for pair in pairs if pair[0].requires_grad]):
            return []
        ends, seeds = zip(*live, strict=True)
        found = torch.autograd.grad(ends, [inputs[at] for at in wanted], seeds, allow_unused=True)
        gives.extend(at for at, each in zip(wanted, found, strict=True) if each is not None)
        return [each for each in found if each is not None]

    shapes = ShapeEnv()
    with FakeTensorMode(shape_env=shapes), torch.enable_grad():
        sizes = {
            name: shapes.create_symintnode(
                shapes.create_symbol(size, ConstantSource(name), DimDynamic.DYNAMIC), hint=size
            )
            for name, (size, _, _) in fragment.sizes.items()
        }
        examples = [
            _empty(x, sizes) for x in (*fragment.inputs, *(x.laid_out(x.order) for x in outputs))
        ]
        for at in wanted:
            examples[at].requires_grad_()
        traced = make_fx(backward, _decompositions())(*examples, *sizes.values())
    if not gives:
        return None
    graph = flatten_traced(traced, fragment.sizes)
    spans = {new: old.span for new, old in zip(graph.inputs, fragment.inputs, strict=False)}
    graph = graph.with_values(lambda x: replace(x, span=spans.get(x)))
    read = {*graph.outputs, *(x for node in graph.nodes for x in node.reads)}
    reads = [at for at in range(count) if graph.inputs[at] in read]
    inputs = (*(graph.inputs[at] for at in reads), *graph.inputs[count:])
    return Gradient(replace(graph, inputs=inputs), tuple(reads), tuple(follows), tuple(gives))


def _statistics(node: Node) -> list[Any]:
    if node.op != "batch_norm":
        return []
    return [node.args["running_mean"], node.args["running_var"], *node.outputs[1:]]


def _untracked(node: Node) -> Node:
    if node.op != "batch_norm" or not node.args["training"]:
        return node
    return Node(node.op, {**node.args, "running_mean": None, "running_var": None}, node.outputs[:1])


def _empty(value: Value, sizes: dict[str, Any]) -> Tensor:
    shape, strides = eval(repr((value.shape, value.strides)), dict(sizes))
    # On the CPU a norm would round its statistics to the input's type, and on a GPU call cuDNN.
    return torch.empty_strided(shape, strides, dtype=getattr(torch, value.dtype), device="meta")


def _decompositions() -> dict[Any, Any]:
    aten = torch.ops.aten
    names = [*_NORMS, "_native_batch_norm_legit", *(f"{name}_backward" for name in _SPELT_OUT)]
    return dict(get_decompositions([getattr(aten, name) for name in names])) | {
        aten.detach.default: lambda x: x,
        aten.var_mean.correction: lambda x, dim, correction=None, keepdim=False: (
            torch.var(x, dim, correction=correction, keepdim=keepdim),
            torch.mean(x, dim, keepdim),
        ),
    }
