"""Where an element lies in a tensor, from the indices and sizes that a kernel has."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from rl.teacher.terms import Axes, Memory, Unsupported, atoms, free_name, is_number, size


class Index(NamedTuple):
    """A variable that counts through some axes, the last of them fastest."""

    text: str
    axes: Axes
    wide: bool = False
    """It has 64 bits, or cannot need them."""


class Sizes:
    """The sizes that one kernel is passed."""

    def __init__(self, inputs: Sequence[Memory], taken: set[str], named: dict[str, Axes]) -> None:
        self._inputs, self._taken, self.named = inputs, taken, named
        self.values: dict[str, str] = {}
        self.divisors: set[str] = set()
        """The compiler is told these, as it then divides by multiplying."""

    def __getitem__(self, name: str) -> str:
        """For the holes of a layout."""
        value = self.read(self.named[name])
        return value if is_number(value) and name == "depth" else self.passed(name, value)

    def passed(self, wish: str, value: str) -> str:
        if is_number(value) and wish not in ("rows", "columns", "size"):
            return value if value.isdigit() else f"({value})"
        if value.isidentifier() and wish not in self.named:  # The launcher has named it.
            return self.values.setdefault(value, value)
        alike = (name for name, each in self.values.items() if each == value)
        fresh = (free_name(wish, {*self._taken, *self.values}),)
        name = wish if wish in self.named else next(itertools.chain(alike, fresh))
        self.values[name] = value
        return name

    def of(self, axes: Axes, divisor: bool = False) -> str:
        axes = atoms(axes)
        named = (name for name, each in self.named.items() if set(each) == set(axes))
        wish = next(named, "".join(axis.name for axis in axes))
        name = self.passed(wish, self.read(axes)) if axes else "1"
        self.divisors |= {name} if divisor else set()
        return name

    def read(self, axes: Axes) -> str:
        """How the launcher finds their extent."""
        left, factors = list(atoms(axes)), []
        for memory in self._inputs:
            if sum(map(bool, memory.dims)) > 1 and set(memory.axes) == set(left):
                return f"{memory.name}.numel()"
        for memory in self._inputs:
            for dim in memory.dims:
                # An axis is best read where it came from, unless it is a part or a number there.
                plain = len(atoms(dim)) == 1 and not is_number(atoms(dim)[0].size)
                if dim and not plain and set(atoms(dim)) <= set(left):
                    factors.append(size(dim))
                    left = [axis for axis in left if axis not in atoms(dim)]
        factors += [axis.size for axis in left]
        factors = factors or ["1"]
        alone = len(factors) == 1 and factors[0].startswith("(")
        return factors[0][1:-1] if alone else " * ".join(factors)


def offset(axes: Axes, indices: Sequence[Index], sizes: Sizes) -> str:
    """Into a dense tensor with these axes."""
    if len(set(axes)) < len(axes):
        raise Unsupported("two dimensions of a tensor would share an index")
    runs: list[tuple[Index, int, int]] = []
    for axis in axes:
        if not (index := next((each for each in indices if axis in each.axes), None)):
            raise Unsupported("an axis that the kernel does not walk")
        at = index.axes.index(axis)
        joins = runs and runs[-1][0] is index and runs[-1][2] == at
        runs.append((index, runs.pop()[1] if joins else at, at + 1))
    text = ""
    for index, start, stop in runs:
        part = index.text
        if after := index.axes[stop:]:
            part += f" // {sizes.of(after, divisor=True)}"
        if start:
            part += f" % {sizes.of(index.axes[start:stop], divisor=True)}"
        if not (text or index.wide) and len(runs) > 1:
            part = f"{part if part == index.text else f'({part})'}.to(tl.int64)"
        outer = f"({text})" if " + " in text else text
        text = f"{outer} * {sizes.of(index.axes[start:stop])} + {part}" if text else part
    return text or "0"


def strided_offset(memory: Memory, indices: Sequence[Index], sizes: Sizes) -> str:
    steps = []
    for at, dim in enumerate(memory.dims):
        if dim:
            stride = sizes.passed(f"{memory.name}_stride{at}", f"{memory.name}.stride({at})")
            steps.append(f"tl.cast({offset(atoms(dim), indices, sizes)}, tl.int64) * {stride}")
    return " + ".join(steps)
