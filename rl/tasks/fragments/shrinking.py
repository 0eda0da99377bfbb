"""Gives a fragment's sizes names, and smaller values at which Triton's interpreter can run it."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

from rl.graphs.graph import Graph, Node, Size
from rl.graphs.spelling import as_function, drawn

_SHAPES = ("shape", "size", "normalized_shape")
_SLICES = ("slice", "select", "narrow", "split", "split_with_sizes", "chunk", "unbind")


def with_names(graph: Graph) -> tuple[Graph, dict[str, int]]:
    """Equal sizes share a name. One that the fragment does not run without keeps its number."""
    sliced = {x.reads[0].shape[x.args["dim"]] for x in graph.nodes if x.op in _SLICES}
    # A kernel has a slice's ends as numbers, so its dimension stays, and all that it is made of.
    reshapes = (x.args["shape"] for x in graph.nodes if x.op == "reshape")
    sliced |= {n for shape in reshapes for n in shape if any(each % n == 0 for each in sliced)}
    inner = {size for value in graph.inputs for size in value.shape[1:]}
    sizes = dict.fromkeys(size for value in graph.inputs for size in value.shape)
    small: dict[int, int] = {}
    for size, odd in zip(sizes, itertools.cycle((7, 9, 11, 13))):
        # The others are for a count of groups, which must divide it.
        for less in (odd if size in inner or len(sizes) == 1 else 3, 16, 64):
            if size > less and size not in sliced and _runs(graph, small | {size: less}):
                small[size] = less
                break
    named = _named(graph, {size: size for size in small})
    return named, dict(zip(named.sizes, small.values(), strict=True))


def _runs(graph: Graph, sizes: Mapping[int, int]) -> bool:
    named = _named(graph, sizes)
    try:
        return all(x.numel() for x in as_function(named)(*drawn(named, "meta"), *sizes.values()))
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return False


def _named(graph: Graph, sizes: Mapping[int, int]) -> Graph:
    names = {size: Size(size, f"n{at}") for at, size in enumerate(sizes)}

    def spelt(size: int, source: tuple[int, ...]) -> int:
        ends = itertools.combinations(range(len(source) + 1), 2)
        runs = (source[start:stop] for start, stop in ends if stop > start + 1)
        run = next((x for x in runs if math.prod(x) == size and 1 not in x), ())
        if names.keys() & run:
            return Size(size, f"({' * '.join(repr(names.get(n, n)) for n in run)})")
        return names.get(size, size)

    def with_shapes(node: Node) -> Node:
        source = node.reads[0].shape if node.op == "reshape" else ()
        shapes = {
            key: tuple(spelt(size, source) for size in node.args[key])
            for key in _SHAPES
            if isinstance(node.args.get(key), tuple)
        }
        return replace(node, args={**node.args, **shapes})

    inputs = (replace(x, shape=tuple(names.get(n, n) for n in x.shape)) for x in graph.inputs)
    ranges = {repr(names[size]): (value,) * 3 for size, value in sizes.items()}
    return Graph(tuple(inputs), tuple(map(with_shapes, graph.nodes)), graph.outputs, sizes=ranges)
