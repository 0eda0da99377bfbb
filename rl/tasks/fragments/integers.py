"""Gives a fragment's integer inputs their ranges, which a model without data does not show."""

from collections.abc import Iterator
from dataclasses import replace

from rl.graphs.graph import Graph, Node, Size, Value

_COMPARISONS = ("eq", "ne", "gt", "ge", "lt", "le")


def with_ranges(graph: Graph) -> Graph:
    """An index covers its dimension. Others lie on both sides of what they are compared with."""
    shapes = {value.name: value.shape for value in graph.inputs}

    def ranged(value: Value) -> Value:
        if not value.dtype.startswith("int"):
            return value
        sizes = {
            shapes[source.name][dim] if source.name in shapes else None
            for node in graph.nodes
            for index, source, dim in _lookups(node)
            if index == value
        }
        # Of two dimensions, either may be the shorter at the CPU's sizes.
        if len(sizes) == 1 and (size := sizes.pop()):
            return replace(value, span=(0, Size(size - 1, f"{size!r} - 1")))
        readers = [node for node in graph.nodes if value in node.reads]
        if all(node.op in _COMPARISONS and node.reads == [value] for node in readers):
            bounds = [node.args["other"] for node in readers]
            return replace(value, span=(min(bounds) - 1, max(bounds) + 1))
        return value

    return replace(graph, inputs=tuple(map(ranged, graph.inputs)))


def _lookups(node: Node) -> Iterator[tuple[Value | None, Value, int]]:
    """Each index, with the tensor and the dimension that it picks from."""
    args = node.args
    if node.op == "embedding":
        yield args["indices"], args["weight"], 0
    elif node.op in ("gather", "index_select"):
        yield args["index"], args["self"], args["dim"]
    elif node.op == "index":
        yield from ((index, args["self"], dim) for dim, index in enumerate(args["indices"]))
