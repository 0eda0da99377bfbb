"""Shares the terms out among kernels.

A fold belongs to one kernel. Any other term is computed again wherever it is needed.
"""

from dataclasses import dataclass, field, replace

from rl.teacher.addresses import Sizes
from rl.teacher.lowering import Lowering
from rl.teacher.terms import (
    Axes,
    Axis,
    Memory,
    Term,
    Unsupported,
    atoms,
    extent,
    reached,
    union,
    without,
)

# With fewer programs than this, each of which has more than that to read, rows are split.
_FEW_PROGRAMS, _MUCH_TO_READ = 128, 1 << 16
_ROWS_IN_A_TILE = 32


@dataclass(eq=False)
class Kernel:
    space: Axes
    """The axes that it walks, in the order of memory."""
    folded: Axes = ()
    """Those of `space` that its folds run along."""
    folds: list[Term] = field(default_factory=list)
    stores: list[tuple[Term, Memory]] = field(default_factory=list)
    parts: Axes = ()
    """The programs that share a row, each with a partial result."""

    @property
    def rows(self) -> Axes:
        return without(self.space, self.folded)

    def holds(self, axes: Axes) -> bool:
        """Whether it meets each element of such a tensor exactly once."""
        return not self.parts and set(atoms(axes)) in (set(self.rows), set(self.space))

    def loads(self, term: Term) -> bool:
        return term.memory is not None and (term, term.memory) not in self.stores

    def terms(self) -> list[Term]:
        return reached([term for term, _ in self.stores], self.loads)

    def passes(self) -> list[list[Term]]:
        """Its reductions, in as few passes over a row as they allow."""
        depths: dict[Term, int] = {}
        passes: dict[int, list[Term]] = {}
        for term in reached(self.folds, lambda term: bool(term.fold) and term not in self.folds):
            depths[term] = max((depths.get(each, 0) for each in term.operands), default=0)
            if term in self.folds and not term.fold.startswith("CUM"):
                passes.setdefault(depths[term], []).append(term)
                depths[term] += 1
        return [passes[depth] for depth in sorted(passes)]


def schedule(lowering: Lowering) -> list[Kernel]:
    needed = reached([term for term, _ in lowering.stores], lambda term: False)
    kernels: list[Kernel] = []
    for fold in (each for each in lowering.folds if each in needed):
        _join(kernels, fold)
    kernels = [each for kernel in kernels for each in _split(kernel, lowering)]
    for term, memory in lowering.stores:
        if not set(atoms(term.axes)) <= set(memory.axes):
            raise Unsupported(f"{memory.name} would not hold its values")
        _place(kernels, term, memory)
    for kernel in reversed(kernels):
        _hand_over(lowering, kernels, kernel)
    return kernels


def _join(kernels: list[Kernel], fold: Term) -> None:
    last = kernels[-1] if kernels else None
    if fold.taps or fold.fold == "DOT":
        if not (last and fold.taps and _slide_together(last, fold)):
            kernels.append(Kernel(atoms(fold.space)))
    else:
        own = union((fold.axes, fold.over))
        space = tuple(axis for axis in union((fold.space, own)) if axis in own)
        folded = tuple(axis for axis in space if axis in atoms(fold.over))
        if not (last and (set(last.space), set(last.folded)) == (set(space), set(folded))):
            kernels.append(Kernel(space, folded))
    kernels[-1].folds.append(fold)


def _slide_together(kernel: Kernel, fold: Term) -> bool:
    """The folds of one window do, and so do shifts to one place, such as the parts of a `cat`."""
    first = kernel.folds[0]
    shifts = first.taps and not (first.over or fold.over) and atoms(fold.space) == kernel.space
    needs = {*reached(fold.operands, lambda term: False)} & {*kernel.folds}
    return first.taps is fold.taps or bool(shifts and not needs)


def _split(kernel: Kernel, lowering: Lowering) -> list[Kernel]:
    """For each pass, a kernel that leaves partial results and one that folds those."""
    if not kernel.folded or any(term.fold.startswith("CUM") for term in kernel.folds):
        return [kernel]
    together = 1 if kernel.space[-1] in kernel.folded else _ROWS_IN_A_TILE
    programs = -(-extent(kernel.rows) // together)
    few = _few_by_eye(kernel) if lowering.plain else programs < _FEW_PROGRAMS
    if not few or lowering.length(kernel.folded) * together <= _MUCH_TO_READ:
        return [kernel]
    most = 256 if lowering.plain and kernel.rows else 1024 >> (programs - 1).bit_length()
    first = not any(line.startswith("parts ") for line in lowering.prelude)
    name = "parts" if first else lowering.reserve("parts")
    columns = Sizes(lowering.inputs, set(), {}).read(kernel.folded)
    lowering.prelude.append(f"{name} = min(triton.cdiv({columns}, {8192 // together}), {most})")
    parts = (Axis(most, name, "parts"),)
    kernels = []
    for folds in kernel.passes():
        partial = [replace(fold, name="", axes=kernel.rows + parts) for fold in folds]
        for fold, part in zip(folds, partial, strict=True):
            fold.text, fold.operands, fold.over = "{0}", (part,), parts
        kernels.append(Kernel(kernel.space, kernel.folded, partial, parts=parts))
        kernels.append(Kernel(kernel.rows + parts, parts, folds))
    return kernels


def _few_by_eye(kernel: Kernel) -> bool:
    """A whole tensor has few rows, and so has an image that is folded by its channels: over the
    batch, or in channels-last. More than one pass in parts would be too long a lesson."""
    by_channel = kernel.space[0] in kernel.folded or kernel.space[-1] not in kernel.folded
    return not kernel.rows or (by_channel and len(kernel.folded) > 1 and len(kernel.passes()) == 1)


def _home(kernels: list[Kernel], term: Term) -> int:
    """The last kernel with a fold that the term needs, or -1."""
    folds = reached([term], lambda each: bool(each.fold))
    return max((at for at, each in enumerate(kernels) if {*each.folds} & {*folds}), default=-1)


def _place(kernels: list[Kernel], term: Term, memory: Memory) -> None:
    def reads(kernel: Kernel) -> bool:
        operands = (each.memory for fold in kernel.folds for each in fold.operands)
        return any(each and each.name == memory.name for each in operands)

    # What a product reads is stored before it.
    end = next((at for at, kernel in enumerate(kernels) if reads(kernel)), len(kernels))
    home = _home(kernels, term)
    fitting = [kernel for kernel in kernels[max(home, 0) : end] if kernel.holds(memory.axes)]
    if not fitting:
        kernels.insert(end, Kernel(memory.axes))
    (fitting[0] if fitting else kernels[end]).stores.append((term, memory))


def _hand_over(lowering: Lowering, kernels: list[Kernel], kernel: Kernel) -> None:
    """Has earlier kernels store what this one needs of them, as far along as they can."""

    def handed(term: Term) -> bool:
        home = kernels[at] if (at := _home(kernels, term)) >= 0 else kernel
        if home is kernel or term.memory:
            return term.memory is not None
        final = term.dtype == "float32" and set(atoms(term.axes)) == set(home.rows)
        if term.fold or (final and not home.parts):
            axes = [axis for axis in home.space + home.parts if axis in atoms(term.axes)]
            name = lowering.reserve("partial" if home.parts else term.name or "total")
            dims = tuple((axis,) for axis in axes)
            term.memory = Memory(name, term.dtype, dims, tuple(range(len(axes))))
            home.stores.append((term, term.memory))
        return term.memory is not None

    own = [term for term, memory in kernel.stores if term.memory is memory]
    reached([term for term, _ in kernel.stores], lambda term: term not in own and handed(term))
