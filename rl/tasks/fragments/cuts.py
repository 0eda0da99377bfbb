"""Cuts a graph into the fragments that a language model is asked for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rl.graphs.cutting import Cut, cut, work_in
from rl.graphs.graph import CONVOLUTIONS, VIEWS, Graph, Value
from rl.graphs.layouts import biases_apart, biases_within, channels_last
from rl.teacher import covers

# Of each of `library_ops`, the operators of a flat graph that need no other.
_LIBRARY = {"convolution": CONVOLUTIONS, "addmm": {"linear", "addmm"}, "mm": {"matmul"}}
_KEEP_LAYOUT = re.compile(r"\w+_pool\dd|(layer|rms|group|instance|batch)_norm|(log_)?softmax")


def cut_for_model(
    graph: Graph, tensors: Sequence[Tensor], size: int, library_ops: Sequence[str], last: bool
) -> Cut:
    """`tensors` need no data. With `last`, convolutions left to PyTorch are channels-last."""
    library = frozenset(op for name in library_ops for op in _LIBRARY.get(name, ()))
    if library >= CONVOLUTIONS:
        graph = biases_apart(graph)
        with KeepingChannelsLast(in_fragments=True):
            graph = channels_last(graph, tensors) if last else graph
    found = cut(graph, lambda part: work_in(part) <= size and covers(part), library)
    return replace(found, graph=biases_within(found.graph))


def without_idle_steps(graph: Graph) -> Graph:
    """Dropout is off, as the Scorer runs it. A copy is idle unless it is a result, or is kept from
    a write."""
    bases: dict[Value, Value] = {}

    def base(value: Value) -> Value:
        return bases.get(value, value)

    for node in graph.nodes:
        if node.op in VIEWS:
            bases |= dict.fromkeys(node.makes, base(node.reads[0]))
    written = {base(node.reads[0]) for node in graph.nodes if node.mutates}
    needed = written | {*map(base, graph.outputs)}

    def is_idle(op: str, source: Value, result: Value) -> bool:
        if op != "clone":
            return op == "detach" or "dropout" in op
        untouched = result not in needed and base(source) not in written
        return untouched and result.strides == source.strides

    same: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.reads and node.makes and len(node.outputs) == 1:
            source, result = node.reads[0], node.makes[0]
            if is_idle(node.op, source, result):
                same[result] = same.get(source, source)
    nodes = tuple(node for node in graph.nodes if not same.keys() & node.makes)
    return replace(graph, nodes=nodes).with_values(lambda value: same.get(value, value))


class KeepingChannelsLast(TorchFunctionMode):
    """Without data, a convolution forgets that its input was channels-last."""

    def __init__(self, in_fragments: bool = False) -> None:
        """`in_fragments`, pools and norms keep it too, as in every lesson. Otherwise a fragment
        would need a change of layout that its prompt does not show."""
        super().__init__()
        self._in_fragments = in_fragments

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        name = op.__name__
        keeps = name in CONVOLUTIONS or (self._in_fragments and _KEEP_LAYOUT.fullmatch(name))
        if keeps and isinstance(result, Tensor) and not args[0].is_contiguous():
            for layout in (torch.channels_last, torch.channels_last_3d):
                if args[0].is_contiguous(memory_format=layout):
                    return result.contiguous(memory_format=layout)
        return result
