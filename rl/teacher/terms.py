"""What a kernel computes for one element, and the axes along which that varies."""

import itertools
import math
import re
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple


class Unsupported(Exception):
    """The teacher has no kernel for a graph."""


@dataclass(eq=False)
class Axis:
    """An index that tensors share. A dimension is a run of axes, and one of size 1 has none."""

    extent: int
    """In the graph. It only chooses the layout."""
    size: str
    """How the launcher reads it from the tensors."""
    name: str
    """Of its size, in a kernel."""
    parts: "Axes" = ()
    """Set once it turns out to be another axis, or several."""


Axes = tuple[Axis, ...]


def atoms(axes: Iterable[Axis]) -> Axes:
    found: list[Axis] = []
    for axis in axes:
        found += atoms(axis.parts) if axis.parts else (axis,)
    return tuple(found)


def union(runs: Iterable[Axes]) -> Axes:
    return tuple(dict.fromkeys(atoms(itertools.chain(*runs))))


def without(axes: Axes, others: Axes) -> Axes:
    others = atoms(others)
    return tuple(atom for atom in atoms(axes) if atom not in others)


def extent(axes: Axes) -> int:
    return math.prod(axis.extent for axis in axes)


def size(axes: Axes) -> str:
    sizes = " * ".join(axis.size for axis in axes)
    return f"({sizes})" if len(axes) > 1 else sizes or "1"


def is_number(size: str) -> bool:
    """Or arithmetic on numbers, which is left for Python to do: a small model cannot."""
    return re.fullmatch(r"[\d +*/()-]+", size) is not None


def by_eye(axes: Axes) -> int:
    """The extent to go by for one who cannot multiply: several dimensions count as long."""
    return max(extent(axes), 1 << 30) if len(atoms(axes)) > 1 else extent(axes)


def new_axes(count: int, size: str, name: str = "S") -> Axes:
    return (Axis(int(count), size, name),) if count > 1 else ()


def unify(one: Axes, other: Axes) -> None:
    """Makes two runs of one extent the same, by splitting axes where it must."""
    while (one := atoms(one)) != (other := atoms(other)):
        pair = next(pair for pair in zip(one, other, strict=True) if pair[0] is not pair[1])
        small, large = sorted(pair, key=_plainness)
        if large.extent % small.extent:
            raise Unsupported("a reshape that mixes dimensions")
        rest = f"({large.size} // {small.size})"
        large.parts = (small, *new_axes(large.extent // small.extent, rest, large.name))


def _plainness(axis: Axis) -> tuple[int, bool, bool, bool]:
    """What is left of a number holds at the graph's own sizes alone, so it comes last."""
    number, of_a_number = is_number(axis.size), axis.size.lstrip("(")[0].isdigit()
    return axis.extent, of_a_number and not number, number, not axis.size.isidentifier()


@dataclass(frozen=True, eq=False)
class Memory:
    """A tensor of the launcher's."""

    name: str
    dtype: str
    dims: tuple[Axes, ...]
    order: tuple[int, ...]
    """Of its dimensions in memory, the outermost first."""
    strided: bool = False
    """It has gaps or repeats, so it is read by its strides and not made dense."""

    @property
    def turned(self) -> bool:
        return self.order != tuple(sorted(self.order))

    @property
    def axes(self) -> Axes:
        return atoms(axis for at in self.order for axis in self.dims[at])


class Tap(NamedTuple):
    """Along one dimension, a window reads `target * stride - padding + step * dilation`."""

    source: Axes
    target: Axes
    step: Axes = ()
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    transposed: bool = False
    """Source and target change places in the formula."""
    flipped: bool = False
    start: str = ""
    """Of a slice."""
    after: tuple[Axes, ...] = ()
    """Of a part of a `cat`, the parts before it."""
    places: "Term | None" = None
    """An input that says where to read, in place of the formula."""


_serials = itertools.count()


@dataclass(eq=False)
class Term:
    name: str
    """The name that it would like. One without a name is written where it is used."""
    text: str
    """Triton, with {0} and so on for its operands, and the {count} and {index} of `over`."""
    operands: tuple["Term", ...]
    axes: Axes
    dtype: str = "float32"
    remark: str = ""
    memory: Memory | None = None
    """Where it is loaded from, by any kernel but the one that computes it."""
    fold: str = ""
    """How the values of `text` are combined along `over`, if they are."""
    over: Axes = ()
    space: Axes = ()
    """Of a fold: the axes that its kernel walks, in the order of memory."""
    taps: tuple[Tap, ...] = ()
    serial: int = field(default_factory=lambda: next(_serials))


class View(NamedTuple):
    """A tensor of the graph."""

    term: Term
    dims: tuple[Axes, ...]


def reached(roots: Iterable[Term], stops: Callable[[Term], bool]) -> list[Term]:
    """The roots and what they are computed from, in the order of the graph."""
    found, waiting = set(), list(roots)
    while waiting:
        if (term := waiting.pop()) not in found:
            found.add(term)
            waiting += () if stops(term) else term.operands
    return sorted(found, key=lambda term: term.serial)


def free_name(wish: str, taken: Container[str]) -> str:
    joint = "_" * wish[-1].isdigit()
    names = itertools.chain([wish], (f"{wish}{joint}{n}" for n in itertools.count(2)))
    return next(name for name in names if name not in taken)
