"""What a real call shows of a graph's tensors, and other ways to lay them out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rl.graphs.graph import CONVOLUTIONS, Code, Graph, Node, Value
from rl.graphs.spelling import IMPORTS, statements

_CHANNELS_LAST = {4: Code("torch.channels_last"), 5: Code("torch.channels_last_3d")}
_PLAIN = 0  # As flattening gives a bare `contiguous()`.


@torch.no_grad()
def measured(graph: Graph, tensors: Sequence[Tensor]) -> Graph:
    """With the strides and spans of one call. A library may choose others than export foresees."""
    held: dict[str, Any] = {name: size[0] for name, size in graph.sizes.items()}
    exec(IMPORTS, held)
    held["device"], changed = tensors[0].device if tensors else "cpu", graph.changed
    for value, tensor in zip(graph.inputs, tensors, strict=True):
        held[value.name] = tensor.clone() if value in changed else tensor
    new = {value: _as_seen(value, held[value.name]) for value in graph.inputs}
    last_read = {value: node for node in graph.nodes for value in node.reads}
    for node in graph.nodes:
        exec("\n".join(statements(node)), held)
        new |= {value: _as_seen(value, held[value.name]) for value in node.makes}
        for value in node.reads:
            if last_read[value] is node:
                held.pop(value.name, None)
    return graph.with_values(new.__getitem__)


def biases_apart(graph: Graph) -> Graph:
    """cuDNN adds a bias in a pass of its own, which the fragment that follows can spare."""
    nodes = []
    for node in graph.nodes:
        bias = node.args.get("bias")
        if node.op not in CONVOLUTIONS or not bias or not _is_batched(node):
            nodes.append(node)
            continue
        [result] = node.makes
        bare = replace(result, name=graph.free_name(f"{result}_bare"))
        name, ones = graph.free_name(f"{result}_bias"), (1,) * (len(result.shape) - 2)
        column = Value(name, bias.shape + ones, bias.dtype, bias.strides + ones)
        nodes += [
            Node(node.op, {**node.args, "bias": None}, (bare,)),
            Node("reshape", {"self": bias, "shape": column.shape}, (column,)),
            Node("add", {"self": bare, "other": column, "alpha": 1}, (result,)),
        ]
    return replace(graph, nodes=tuple(nodes))


def biases_within(graph: Graph) -> Graph:
    """`linear` adds its bias in a pass of its own, unless its input is a matrix or contiguous."""
    nodes = []
    for node in graph.nodes:
        if node.op == "linear" and node.args["bias"]:
            given = node.args["input"]
            plain = tuple(range(len(given.shape)))
            if len(plain) != 2 and not (given.dense and given.order == plain):
                name = graph.free_name(f"{node.makes[0]}_input")
                moved = replace(given, name=name).laid_out(plain)
                nodes.append(_contiguous(given, _PLAIN, moved))
                node = replace(node, args={**node.args, "input": moved})
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def channels_last(graph: Graph, tensors: Sequence[Tensor]) -> Graph:
    """With every convolution in that layout. The results are laid out as they were."""
    # A reshape may become a copy, which a later write would miss.
    if any(node.mutates and node.reads[0] not in graph.inputs for node in graph.nodes):
        return graph
    nodes = []
    for node in graph.nodes:
        if node.op in CONVOLUTIONS and _is_batched(node):
            given = node.args["input"]
            if layout := _CHANNELS_LAST.get(len(given.shape)):
                moved = replace(given, name=graph.free_name(f"{node.makes[0]}_input"))
                nodes.append(_contiguous(given, layout, moved))
                node = replace(node, args={**node.args, "input": moved})
        nodes.append(node)
    if len(nodes) == len(graph.nodes):
        return graph
    trial = measured(replace(graph, nodes=tuple(nodes)), tensors)
    idle = {
        node.makes[0]: node.reads[0]
        for node in trial.nodes
        if node.op == "contiguous" and node.makes[0].strides == node.reads[0].strides
    }

    def source(value: Value) -> Value:
        return source(idle[value]) if value in idle else value

    nodes = [n.with_values(source) for n in trial.nodes if not idle.keys() & n.makes]
    outputs = list(map(source, trial.outputs))
    for at, (old, new) in enumerate(zip(graph.outputs, outputs, strict=True)):
        if old.order != new.order and list(old.order) == sorted(old.order):
            outputs[at] = replace(old, name=graph.free_name(f"result{at}")).laid_out(old.order)
            nodes.append(_contiguous(new, _PLAIN, outputs[at]))
    return replace(trial, nodes=tuple(nodes), outputs=tuple(outputs))


def _contiguous(value: Value, layout: Code | int, result: Value) -> Node:
    return Node("contiguous", {"self": value, "memory_format": layout}, (result,))


def _is_batched(convolution: Node) -> bool:
    return len(convolution.args["input"].shape) == len(convolution.args["weight"].shape)


def _as_seen(value: Value, tensor: Tensor) -> Value:
    if tensor.shape != value.shape:  # Export gives an LSTM's state a dimension too many.
        value = replace(value, shape=tuple(tensor.shape))
    if tensor.stride() != value.strides:
        value = replace(value, strides=tensor.stride())
        if value.dense and (formula := value.laid_out(value.order)).strides == value.strides:
            value = formula
    if tensor.is_meta or tensor.is_complex() or not tensor.numel():
        return value
    return replace(value, span=(tensor.min().item(), tensor.max().item()))
