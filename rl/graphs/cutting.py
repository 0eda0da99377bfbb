"""Cuts a flat graph into fragments: a few operators each, which read tensors and write none."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rl.graphs.graph import (
    CALL,
    CONVOLUTIONS,
    NO_WORK,
    PRODUCTS,
    VIEWS,
    Code,
    Graph,
    Node,
    Value,
    pruned,
)
from rl.graphs.spelling import problem_source
from rl.problem import Problem

ATTENTION = "scaled_dot_product_attention"
LIBRARY = CONVOLUTIONS | PRODUCTS | {ATTENTION}
# No kernel can repeat PyTorch's random numbers, or see into another's operator.
_OPAQUE = re.compile(r"dropout|^rand|^normal$|bernoulli|multinomial|rrelu|^empty|lstm|gru|rnn_|\.")
_ONLY_MOVE = VIEWS | {"clone", "contiguous", "cat", "stack", "to"}
_NEED_POSITIVE = re.compile(
    r"log(2|10|1p|it)?|r?sqrt|reciprocal|kl_div|binary_cross_entropy|a(cos|sin|tanh)"
)


@dataclass(frozen=True)
class Cut:
    graph: Graph
    """It calls each fragment as the operator `CALL` + its name."""
    fragments: dict[str, Graph]
    """Equal ones have one name."""


def cut(graph: Graph, fits: Callable[[Graph], bool], library: frozenset[str] = LIBRARY) -> Cut:
    """A fragment grows while it `fits`. The operators of `library` stay with PyTorch."""
    graph = replace(graph, nodes=_writes_last(graph))
    place = {id(node): at for at, node in enumerate(graph.nodes)}
    steps: list[Node] = []
    fragments: dict[str, Graph] = {}
    # Nothing outside a growing group has read from it, so it may run as late as its last node.
    growing: list[list[Node]] = []

    def close(groups: Sequence[list[Node]]) -> None:
        for group in groups:
            growing.remove(group)
            part = _part(graph, group)
            if part.inputs and not all(node.op in _ONLY_MOVE for node in part.nodes):
                fragment = _standing_alone(part)
                fragments[name := _name_of(fragment)] = fragment
                args = {str(at): x for at, x in enumerate([*part.inputs, *map(Code, part.sizes)])}
                steps.append(Node(CALL + name, args, part.outputs))
                group = _views_of(part.outputs, group)
            steps.extend(group)

    for node in graph.nodes:
        reads = set(node.reads)
        sources = [each for each in growing if any(reads.intersection(n.makes) for n in each)]
        if node.op in VIEWS and sources:
            sources[0].append(node)
        elif node.op in VIEWS | library or node.mutates or _is_opaque(node):
            close(list(growing) if node.mutates else sources)
            steps.append(node)
        else:
            for joined in [sources, *([each] for each in sources if len(sources) > 1), []]:
                group = sorted(
                    [*(n for each in joined for n in each), node], key=lambda n: place[id(n)]
                )
                if not joined or fits(_part(graph, group)):
                    break
            close([each for each in sources if each not in joined])
            growing[:] = [*(each for each in growing if each not in joined), group]
    close(list(growing))
    return Cut(pruned(replace(graph, nodes=tuple(steps))), fragments)


def work_in(graph: Graph) -> int:
    """How many of its operators are more than a view, or than another place for a result."""
    return sum(node.op not in NO_WORK for node in graph.nodes)


def sizes_to_try(graph: Graph) -> list[dict[str, int]]:
    """The example's first. Then both ends of each range, and an odd size between them."""
    example = {name: size[0] for name, size in graph.sizes.items()}
    trials = [example]
    for name, (_, least, most) in graph.sizes.items():
        trials += [example | {name: n} for n in (least, min((least + most) // 2 | 1, most), most)]
    return [each for at, each in enumerate(trials) if each not in trials[:at]]


def as_problem(name: str, fragment: Graph, allow_tf32: bool = True) -> Problem:
    shapes = tuple(sizes_to_try(fragment))
    source = problem_source(fragment)
    return Problem(name, source, f"<{name}>", "fragments", 1, shapes, shapes, allow_tf32)


def _is_opaque(node: Node) -> bool:
    return bool(_OPAQUE.search(node.op) or node.args.get("dropout_p"))


def _writes_last(graph: Graph) -> tuple[Node, ...]:
    """So that an update of running statistics does not part a norm from its tail."""
    writes = [node for node in graph.nodes if node.mutates]
    for at, node in enumerate(graph.nodes):
        if node.mutates:
            target = node.reads[0]
            others = [*graph.nodes[at + 1 :], *(n for n in graph.nodes if n.op in VIEWS)]
            seen = any(target in other.reads for other in others)
            # An argument may share its memory with another.
            if seen or node.makes or target.name not in graph.weights or not node.op.endswith("_"):
                return graph.nodes
    return (*(node for node in graph.nodes if not node.mutates), *writes)


def _views_of(values: Sequence[Value], group: Sequence[Node]) -> list[Node]:
    known, views = set(values), []
    for node in group:
        if node.op in VIEWS and node.reads[0] in known:
            known.update(node.makes)
            views.append(node)
    return views


def _part(graph: Graph, group: Sequence[Node]) -> Graph:
    """Views at its edges stay outside, as they cost nothing there."""
    inside = set(map(id, group))
    wanted = {*graph.outputs, *(x for n in graph.nodes if id(n) not in inside for x in n.reads)}
    for node in reversed(group):
        if node.op in VIEWS and wanted.intersection(node.makes):
            wanted.add(node.reads[0])
    outputs = [x for node in group if node.op not in VIEWS for x in node.makes if x in wanted]
    nodes = pruned(Graph((), tuple(group), tuple(outputs))).nodes
    made = {value for node in nodes for value in node.makes}
    inputs = dict.fromkeys(x for node in nodes for x in node.reads if x not in made)
    text = repr([[(x.shape, x.strides) for x in inputs], [node.args for node in nodes]])
    sizes = graph.sizes if any(re.search(rf"\b{name}\b", text) for name in graph.sizes) else {}
    return Graph(tuple(inputs), nodes, tuple(outputs), sizes=sizes)


def _standing_alone(part: Graph) -> Graph:
    """With plain names, and inputs of any sign unless an operator has no result there."""
    positive: set[Value] = set()
    for node in reversed(part.nodes):
        root = node.op == "pow" and isinstance(n := node.args["exponent"], float) and n % 1
        if root or _NEED_POSITIVE.fullmatch(node.op) or positive.intersection(node.makes):
            positive.update(node.reads)
        positive.add(node.args.get("other" if node.op == "div" else "running_var"))  # type: ignore[arg-type]
    made = [value for node in part.nodes for value in node.makes]
    new = {value: replace(value, name=f"t{at}", span=None) for at, value in enumerate(made)}
    for at, value in enumerate(part.inputs):
        span, (low, high) = value.span, value.span or (0, 0)
        if value.floating:
            span = (0.1, 0.9) if low < high <= 1 else (0.5, 1.5)
            span = span if value in positive and low >= 0 else None
        new[value] = replace(value, name=f"x{at}", span=span)
    return part.with_values(new.__getitem__)


def _name_of(fragment: Graph) -> str:
    ops = dict.fromkeys(node.op.strip("_") for node in fragment.nodes if node.op not in _ONLY_MOVE)
    text = problem_source(fragment) + repr([fragment.sizes, [x.strides for x in fragment.outputs]])
    return "_".join([*list(ops)[:3], hashlib.sha256(text.encode()).hexdigest()[:8]])
