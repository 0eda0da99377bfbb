"""Rewrites that do less arithmetic. They round otherwise, and are verified like any other cut."""

from collections import Counter
from dataclasses import replace

from rl.graphs.graph import Graph, Node, Value, values_in


def sums_first(graph: Graph) -> Graph:
    """A sum or mean over a product's columns is the product with that of its second factor."""
    makers = {value: node for node in graph.nodes for value in node.makes}
    readers = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.reads)])
    instead: dict[int, list[Node]] = {}
    for end in filter(_folds_columns, graph.nodes):
        chain = [end]
        while readers[value := chain[0].reads[0]] == 1 and value in makers:
            chain.insert(0, makers[value])
            if not _scales(chain[0]):
                break
        if _is_product(chain[0]):
            instead |= zip(map(id, chain), _narrowed(graph, chain), strict=True)
    nodes = tuple(new for node in graph.nodes for new in instead.get(id(node), [node]))
    return replace(graph, nodes=nodes) if instead else graph


def _folds_columns(node: Node) -> bool:
    if node.op not in ("sum", "mean") or node.args.get("dtype"):
        return False
    return node.args["dim"] == (len(node.reads[0].shape) - 1,)


def _scales(node: Node) -> bool:
    by_a_number = isinstance(node.args.get("other"), int | float)
    return node.op in ("mul", "div") and by_a_number and not node.args.get("rounding_mode")


def _is_product(node: Node) -> bool:
    if node.op not in ("linear", "matmul") or len(node.reads[1].shape) != 2:
        return False
    fits = all(x.shape == node.makes[0].shape[-1:] for x in node.reads[2:])
    # A sum of weights could leave the range of float16.
    return fits and node.makes[0].dtype in ("bfloat16", "float32", "float64")


def _narrowed(graph: Graph, chain: list[Node]) -> list[list[Node]]:
    """What stands for each node from the product to the sum."""
    product, *_, end = chain

    def folded(value: Value, dim: int, name: str) -> Value:
        shape = (*value.shape[:dim], 1, *value.shape[dim + 1 :])
        return replace(value, name=name, shape=shape).laid_out(range(len(shape)))

    last, args, first = end.args["dim"][0], dict(product.args), []
    for name, dim in {"weight": 0, "bias": 0, "other": 1}.items():
        for whole in values_in(args.get(name)):
            args[name] = folded(whole, dim, graph.free_name(f"{product.makes[0]}_{name}"))
            given = {**end.args, "self": whole, "dim": (dim,), "keepdim": True}
            first.append(Node(end.op, given, (args[name],)))
    new = {x: folded(x, last, x.name) for node in chain[:-1] for x in node.makes}
    shaping = Node("reshape", {"self": end.reads[0], "shape": end.makes[0].shape}, end.outputs)
    nodes = [replace(product, args=args), *chain[1:-1], shaping]
    steps = [[node.with_values(lambda x: new.get(x, x))] for node in nodes]
    return [first + steps[0], *steps[1:]]
