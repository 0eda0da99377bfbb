"""The teacher: writes Triton for a flat graph, from a table. Nothing here imports torch."""

from collections.abc import Mapping

from rl.forms.cards import ANY_CARD, Card
from rl.graphs.graph import Graph
from rl.teacher.source import Style, write
from rl.teacher.terms import Unsupported

__all__ = ["covers", "lesson", "solve"]


def solve(graph: Graph, allow_tf32: bool = True, card: Card = ANY_CARD) -> str | None:
    """A file whose `ModelNew` takes the graph's inputs and returns its outputs, if there is one."""
    try:
        return write(graph, Style(for_use=True), allow_tf32, card)
    except Unsupported:
        return None


def lesson(graph: Graph, remarks: Mapping[str, str] | None = None) -> str | None:
    """As `solve`, for a model to learn: shorter, and with no number or choice to work out."""
    try:
        return write(graph, Style(remarks=remarks or {}, plain=True))
    except Unsupported:
        return None


def covers(graph: Graph) -> bool:
    return solve(graph) is not None
