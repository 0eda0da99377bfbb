"""The teacher: writes Triton for a flat graph, from a table. Nothing here imports torch."""

from rl.forms.cards import ANY_CARD, Card
from rl.graphs.graph import Graph
from rl.teacher.source import Style, write
from rl.teacher.terms import Unsupported

__all__ = ["covers", "solve"]


def solve(graph: Graph, allow_tf32: bool = True, card: Card = ANY_CARD) -> str | None:
    """A file whose `ModelNew` takes the graph's inputs and returns its outputs, if there is one."""
    try:
        return write(graph, Style(keeps_nan=True), allow_tf32, card)
    except Unsupported:
        return None


def covers(graph: Graph) -> bool:
    return solve(graph) is not None
