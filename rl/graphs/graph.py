"""The flat graph, as plain data. It needs no torch."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

# These return their first argument's memory, as it is or seen in another way.
VIEWS = frozenset(
    {"reshape", "permute", "expand", "slice", "select", "split", "split_with_sizes", "chunk"}
    | {"unbind", "narrow", "unfold", "diagonal", "as_strided", "detach"}
)
# A kernel stores in any layout for nothing, where PyTorch would take a slow pass.
NO_WORK = VIEWS | {"contiguous"}
CONVOLUTIONS = frozenset(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))
PRODUCTS = frozenset({"linear", "matmul", "addmm", "baddbmm", "einsum"})
CALL = "fragments."


class Size(int):
    """A size that may change between calls: the example's value, and how to compute it."""

    expression: str

    def __new__(cls, value: int, expression: str = "") -> Self:
        size = super().__new__(cls, value)
        size.expression = expression
        return size

    def __repr__(self) -> str:
        return self.expression


class Code(str):
    """An argument that is written without quotes, such as `torch.float32`."""

    def __repr__(self) -> str:
        return str.__str__(self)


DEVICE = Code("device")


@dataclass(frozen=True)
class Value:
    """A tensor. Its name is unique in its graph."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    """Such as "float32"."""
    strides: tuple[int, ...]
    span: tuple[float, float] | None = field(default=None, compare=False)
    """Where a problem draws it from. None: around zero, with both signs."""

    def __repr__(self) -> str:
        return self.name

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def floating(self) -> bool:
        return "float" in self.dtype

    @property
    def order(self) -> tuple[int, ...]:
        """Its dimensions as they lie in memory, the outermost first."""
        moved = [at for at, size in enumerate(self.shape) if size != 1 and self.strides[at]]
        by_stride = iter(sorted(moved, key=lambda at: -self.strides[at]))
        return tuple(next(by_stride) if at in moved else at for at in range(len(self.shape)))

    @property
    def dense(self) -> bool:
        """Whether it has neither gaps nor repeats."""
        step = 1
        for at in reversed(self.order):
            if self.shape[at] != 1 and self.strides[at] != step:
                return False
            step *= self.shape[at]
        return True

    def laid_out(self, order: Sequence[int]) -> "Value":
        """Dense, with its dimensions in that order."""
        strides, fixed = [1] * len(order), 1
        free: list[str] = []
        for rank, at in reversed(list(enumerate(order))):
            step = math.prod(self.shape[each] for each in order[rank + 1 :])
            strides[at] = Size(step, f"({' * '.join([str(fixed), *free])})") if free else step
            if isinstance(size := self.shape[at], Size):
                free.append(repr(size))
            else:
                fixed *= size
        return replace(self, strides=tuple(strides))


@dataclass(frozen=True)
class Node:
    op: str
    """ATen's name, such as "softmax". One that writes to its first argument ends in "_"."""
    args: Mapping[str, Any]
    """All of them, by their names in ATen's schema: values, numbers and tuples of these."""
    outputs: tuple[Value | None, ...]
    """None stands for one that nothing reads."""

    @property
    def reads(self) -> list[Value]:
        return list(values_in(tuple(self.args.values())))

    @property
    def makes(self) -> list[Value]:
        return list(values_in(self.outputs))

    @property
    def mutates(self) -> bool:
        tracks = self.op == "instance_norm" and self.args["running_mean"] is not None
        return tracks or (self.op.endswith("_") and not self.op.endswith("__"))

    def with_values(self, change: Callable[[Value], Value]) -> "Node":
        args = {name: map_values(each, change) for name, each in self.args.items()}
        return Node(self.op, args, map_values(self.outputs, change))


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Value, ...]
    """The module's arguments, and then its weights."""
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    weights: Mapping[str, str] = field(default_factory=dict)
    """Of each input that is a parameter, a buffer or the like, its path in the module."""
    sizes: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)
    """Of each name in a `Size`: the example's value, the least and the greatest."""

    @property
    def changed(self) -> list[Value]:
        """The inputs that it writes to, such as running statistics."""
        written = [node.reads[0] for node in self.nodes if node.mutates]
        return [value for value in self.inputs if value in written]

    def free_name(self, name: str) -> str:
        """For a new value. The inputs have the user's names, which may be any."""
        while any(name == each.name for each in self.inputs):
            name += "_"
        return name

    def with_values(self, change: Callable[[Value], Value]) -> "Graph":
        return replace(
            self,
            inputs=map_values(self.inputs, change),
            nodes=tuple(node.with_values(change) for node in self.nodes),
            outputs=map_values(self.outputs, change),
        )


def pruned(graph: Graph) -> Graph:
    """Without what nothing reads."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.mutates or needed.intersection(node.makes):
            used = tuple(value if value in needed else None for value in node.outputs)
            kept.append(replace(node, outputs=used))
            needed.update(node.reads)
    return replace(graph, nodes=tuple(reversed(kept)))


def values_in(argument: Any) -> Iterator[Value]:
    if isinstance(argument, Value):
        yield argument
    elif isinstance(argument, tuple):
        for each in argument:
            yield from values_in(each)


def map_values(argument: Any, change: Callable[[Value], Value]) -> Any:
    if isinstance(argument, tuple):
        return tuple(map_values(each, change) for each in argument)
    return change(argument) if isinstance(argument, Value) else argument
