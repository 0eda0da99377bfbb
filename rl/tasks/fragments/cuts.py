"""Cuts a graph into the fragments that a language model is asked for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from rl.graphs.cutting import Cut, cut, work_in
from rl.graphs.graph import CONVOLUTIONS, Graph, Value
from rl.graphs.layouts import biases_apart, channels_last
from rl.teacher import covers

# Of each of `library_ops`, the operators of a flat graph that need no other.
_LIBRARY = {"convolution": CONVOLUTIONS, "addmm": {"linear", "addmm"}, "mm": {"matmul"}}


def cut_for_model(
    graph: Graph, tensors: Sequence[Tensor], size: int, library_ops: Sequence[str], last: bool
) -> Cut:
    """`tensors` need no data. With `last`, convolutions left to PyTorch are channels-last."""
    library = frozenset(op for name in library_ops for op in _LIBRARY.get(name, ()))
    if library >= CONVOLUTIONS:
        graph = biases_apart(graph)
        with LaidOutAsByCudnn():
            graph = channels_last(graph, tensors) if last else graph
    return cut(graph, lambda part: work_in(part) <= size and covers(part), library)


def without_dropout(graph: Graph) -> Graph:
    """As the Scorer runs it."""
    same: dict[Value, Value] = {}
    for node in graph.nodes:
        if "dropout" in node.op and len(node.outputs) == 1:
            same[node.makes[0]] = same.get(node.reads[0], node.reads[0])
    nodes = tuple(node for node in graph.nodes if not same.keys() & node.makes)
    return replace(graph, nodes=nodes).with_values(lambda value: same.get(value, value))


class LaidOutAsByCudnn(TorchDispatchMode):
    """Without data, a convolution forgets that its input was channels-last."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op is torch.ops.aten.convolution.default and not args[0].is_contiguous():
            for layout in (torch.channels_last, torch.channels_last_3d):
                if args[0].is_contiguous(memory_format=layout):
                    return result.contiguous(memory_format=layout)
        return result
