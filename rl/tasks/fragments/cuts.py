"""Cuts a graph into the fragments that a language model is asked for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rl.graphs.cutting import Cut, cut, work_in
from rl.graphs.graph import CONVOLUTIONS, Graph, Value
from rl.graphs.layouts import biases_apart, channels_last
from rl.teacher import covers

# Of each of `library_ops`, the operators of a flat graph that need no other.
_LIBRARY = {"convolution": CONVOLUTIONS, "addmm": {"linear", "addmm"}, "mm": {"matmul"}}
_KEEP_LAYOUT = re.compile(
    r"(conv|conv_transpose|\w+_pool)\dd|(layer|rms|group|instance|batch)_norm|(log_)?softmax"
)


def cut_for_model(
    graph: Graph, tensors: Sequence[Tensor], size: int, library_ops: Sequence[str], last: bool
) -> Cut:
    """`tensors` need no data. With `last`, convolutions left to PyTorch are channels-last."""
    library = frozenset(op for name in library_ops for op in _LIBRARY.get(name, ()))
    if library >= CONVOLUTIONS:
        graph = biases_apart(graph)
        with KeepingChannelsLast():
            graph = channels_last(graph, tensors) if last else graph
    return cut(graph, lambda part: work_in(part) <= size and covers(part), library)


def without_idle_steps(graph: Graph) -> Graph:
    """Dropout is off, as the Scorer runs it. A copy is idle unless it is a result, or is kept from
    a write."""
    same: dict[Value, Value] = {}
    writes = any(x.mutates and x.reads[0].name not in graph.weights for x in graph.nodes)
    for node in graph.nodes:
        source = same.get(node.reads[0], node.reads[0]) if node.reads else None
        if node.op in ("clone", "detach") and source and node.makes:
            needed = writes or node.makes[0] in graph.outputs or source.name in graph.weights
            idle = not needed and node.makes[0].strides == source.strides
        else:
            idle = "dropout" in node.op and len(node.outputs) == 1
        if idle and source:
            same[node.makes[0]] = source
    nodes = tuple(node for node in graph.nodes if not same.keys() & node.makes)
    return replace(graph, nodes=nodes).with_values(lambda value: same.get(value, value))


class KeepingChannelsLast(TorchFunctionMode):
    """As cuDNN does, and every lesson. Without data some of these operators forget the layout, and
    a fragment would then need a change of it that its prompt does not show."""

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        keeps = _KEEP_LAYOUT.fullmatch(op.__name__) and args and isinstance(result, Tensor)
        if keeps and not args[0].is_contiguous():
            for layout in (torch.channels_last, torch.channels_last_3d):
                if args[0].is_contiguous(memory_format=layout):
                    return result.contiguous(memory_format=layout)
        return result
