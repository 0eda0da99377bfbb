"""Writes the lines of one kernel."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from textwrap import indent

from rl.teacher import layouts
from rl.teacher.addresses import Index, Sizes, offset, strided_offset
from rl.teacher.lowering import Lowering
from rl.teacher.schedule import Kernel
from rl.teacher.terms import (
    Axes,
    Memory,
    Term,
    Unsupported,
    atoms,
    extent,
    free_name,
    reached,
    without,
)

# For each fold: its name, the value that changes nothing, one step, and the fold of a block.
_FOLDS = {
    "SUM": ("total", "0.0", "{0} += {1}", "tl.sum"),
    "MAX": ("top", '-float("inf")', "{0} = tl.maximum({0}, {1})", "tl.max"),
    "MIN": ("bottom", 'float("inf")', "{0} = tl.minimum({0}, {1})", "tl.min"),
    "CUMSUM": ("carry", "0.0", "{0} + {1}", "tl.cumsum"),
    "CUMPROD": ("carry", "1.0", "{0} * {1}", "tl.cumprod"),
}
_MOST_BATCHES = 65535
_OF_THE_FORM = ("a", "b", "c", "i", "j", "tile", "out", "M", "N", "K")
# A variable, until all lines are written and it is known which may share a name.
_VARIABLE = re.compile(r"@(\d+)@")


@dataclass(eq=False)
class _Scope:
    """The kernel's top level, or a loop."""

    indices: list[Index]
    lines: list[str] = field(default_factory=list)
    known: dict[Term, str] = field(default_factory=dict)
    inside: str = ""
    """In a window: which elements exist."""


class Body:
    def __init__(self, kernel: Kernel, lowering: Lowering, tf32: bool) -> None:
        self._kernel, self._lowering, self._tf32 = kernel, lowering, tf32
        self._variables: list[tuple[str, _Scope]] = []
        self._remark = ""
        self.pointers: dict[tuple[str, bool], tuple[str, Memory]] = {}
        first = kernel.folds[0] if kernel.folds else None
        self.dot = first if first and first.fold == "DOT" else None
        self._window = first if first and first.taps and not self.dot else None
        named = self._choose_layout()
        self.sizes = Sizes(lowering.inputs, lowering.taken, named)
        rows, self._columns = named.get("rows", named.get("size", ())), named.get("columns", ())
        self._top = _Scope(
            [
                Index("offsets" if "size" in named else "row", rows, wide=True),
                Index("column", self._columns, wide=bool(self.dot)),
                Index("batch", named.get("batches", ()), wide=True),
                Index("part", kernel.parts),
            ]
        )

    def text(self, last_remark: str = "") -> str:
        start = self.layout.start.format_map(self.sizes)
        stores = self._kernel.stores
        if self.dot:
            self._multiply(self.dot)
        elif self._window:
            for folds in self._kernel.passes():
                for _, alike in itertools.groupby(folds, lambda fold: id(fold.taps)):
                    self._slide(list(alike))
        elif self.layout.loop:
            for folds in self._kernel.passes():
                self._fold(folds, self._loop())
            if whole := [each for each in stores if self._varies(each[1].axes)]:
                self._store(whole, loop := self._loop())
                self._close(loop)
                stores = [each for each in stores if each not in whole]
        self._store(stores, self._top, last_remark)
        return self._named("\n".join([start, *self._with_offsets(self._top)]))

    def tail(self) -> str:
        """Of a product that is computed elsewhere: the lines that change its sum, `x`."""
        assert self.dot
        total = self._top.known[self.dot] = self._variable("x", self._top)
        result = self._compute([self._kernel.stores[0][0]], self._top)[0]
        lines = [total, *self._top.lines, f"x = {result}"]
        return self._named("\n".join(lines), _OF_THE_FORM).removesuffix("\nx = x")[2:]

    def _choose_layout(self) -> dict[str, Axes]:
        kernel, space = self._kernel, self._kernel.space
        if self.dot:
            a, b = (atoms(each.axes) for each in self.dot.operands)
            batch = tuple(axis for axis in space if axis in a and axis in b)
            if extent(batch) > _MOST_BATCHES:
                raise Unsupported("more batches than a grid has")
            self.layout = layouts.batched(layouts.BY_PRODUCT) if batch else layouts.BY_PRODUCT
            rows = without(space, b)
            columns, depth = without(space, rows + batch), atoms(self.dot.over)
            return {"rows": rows, "columns": columns, "depth": depth, "batches": batch}
        if self._window:
            self.layout = layouts.BY_WINDOW
            return {"size": space, "depth": atoms(self._window.over)}
        columns = kernel.folded or self._unbroken_end()
        if not kernel.folded and columns == space:
            self.layout = layouts.FLAT
            return {"size": space}
        rows, innermost = without(space, columns), space[-1] in columns
        length = self._lowering.length(columns)
        self.layout = layouts.for_rows(
            extent(rows), length, innermost, bool(kernel.folds), bool(kernel.parts)
        )
        if not kernel.parts:
            read = [atoms(each.memory.axes) for each in kernel.terms() if each.memory]
            turned = any(each[-1] in rows for each in read if {*each} & {*columns})
            if turned and not kernel.folds and "ROWS" not in self.layout.blocks:
                self.layout = layouts.BY_SQUARE
            elif self._lowering.for_use:
                self.layout = layouts.quicker(self.layout, len(kernel.folds), turned)
        return {"columns": columns, "rows": rows, "parts": kernel.parts}

    def _unbroken_end(self) -> Axes:
        """The last axes, as many as each tensor has in one run or not at all."""
        space = self._kernel.space
        tensors = [each.memory for each in self._kernel.terms() if each.memory]
        tensors += [memory for _, memory in self._kernel.stores]
        runs = [
            atoms(run) for each in tensors for run in (each.dims if each.strided else [each.axes])
        ]

        def unbroken(end: Axes, run: Axes) -> bool:
            at = run.index(end[0]) if end[0] in run else None
            return run[at : at + len(end)] == end if at is not None else not {*end} & {*run}

        ends = (space[at:] for at in range(len(space)))
        return next((end for end in ends if all(unbroken(end, run) for run in runs)), space)

    def _fold(self, folds: list[Term], loop: _Scope) -> None:
        totals = []
        for fold in folds:
            name, neutral, step, _ = _FOLDS[fold.fold]
            values = self._expression(fold, self._compute(fold.operands, loop), loop)
            totals.append(total := self._filled(fold.name or name, neutral, fold.dtype))
            kept = f"tl.where({loop.inside or 'mask'}, {values}, {neutral})"
            loop.lines.append(step.format(total, kept))
        self._close(loop)
        for fold, total in zip(folds, totals, strict=True):
            self._top.known[fold] = total
            if not self._window:
                line = f"{total} = {_FOLDS[fold.fold][3]}({total}, {self.layout.along})"
                self._top.lines.append(line)

    def _slide(self, folds: list[Term]) -> None:
        fold, loop = folds[0], self._loop()
        loop.indices.insert(0, Index("k", atoms(fold.over), wide=True))
        loop.inside = self._variable("within", loop)
        tests = self._tap(fold, loop)
        loop.lines.append(f"{loop.inside} = {' & '.join(['mask', *tests])}")
        self._fold(folds, loop)

    def _tap(self, fold: Term, loop: _Scope) -> list[str]:
        """Gives the loop an index for each of the source's dimensions, and returns their limits."""
        tests, indices = [], list(loop.indices)
        for name, tap in zip(("jldhw"[5 - len(fold.taps) :]), fold.taps, strict=True):
            at, limit = self._variable(name, loop), self.sizes.of(tap.source)
            # Even where there is one place to go, the index is a block.
            target = offset(atoms(tap.target), indices, self.sizes) if tap.target else ""
            target = target or f"{self._top.indices[0].text} * 0"
            step = _times(offset(atoms(tap.step), indices, self.sizes), tap.dilation)
            if tap.places:
                loop.lines.append(f"{at} = {self._value(tap.places, self._top)}")
                tests += [f"({at} >= 0)", f"({at} < {limit})"]
            elif tap.flipped:
                loop.lines.append(f"{at} = {limit} - 1 - {target}")
            elif tap.transposed:
                loop.lines.append(
                    f"{at} = {target}{f' + {tap.padding}' * bool(tap.padding)} - {step}"
                )
                whole = f"({at} >= 0) & ({at} % {tap.stride} == 0)"
                if tap.stride > 1:
                    tests.append(hit := self._variable(f"{name}_hit", loop))
                    loop.lines += [f"{hit} = {whole}", f"{at} = {at} // {tap.stride}"]
                tests += [f"({at} >= 0)"] * (tap.stride == 1) + [f"({at} < {limit})"]
            else:
                back = f" - {tap.padding}" * bool(tap.padding)
                back += "".join(f" - {self.sizes.of(each, divisor=True)}" for each in tap.after)
                tests += [f"({at} >= 0)"] * bool(back) + [f"({at} < {limit})"]
                back += tap.start and f" + {tap.start}"
                loop.lines.append(
                    f"{at} = {_times(target, tap.stride)}{back} + {step}".removesuffix(" + 0")
                )
            loop.indices.insert(0, Index(at, atoms(tap.source), wide=True))
        return tests

    def _multiply(self, dot: Term) -> None:
        depth, (a, b) = atoms(dot.over), (each.memory for each in dot.operands if each.memory)
        loads = "tl.load(a_ptr, a_mask, 0.0), tl.load(b_ptr, b_mask, 0.0)"
        total, loop = self._filled("total", "0.0", "float32"), self._loop()
        loop.indices.insert(0, Index("k[None, :]", depth))
        left = ["(row < {rows}) & (k[None, :] < {depth})".format_map(self.sizes)]
        left += self._tap(dot, loop)
        right = [Index("k[:, None]", depth), *self._top.indices]
        precision = "" if self._tf32 else ', input_precision="ieee"'
        loop.lines += [
            f"a_mask = {' & '.join(left)}",
            "b_mask = (k[:, None] < {depth}) & (column < {columns})".format_map(self.sizes),
            f"a_ptr = {self._pointer(a)} + {offset(a.axes, loop.indices, self.sizes)}",
            f"b_ptr = {self._pointer(b)} + {offset(b.axes, right, self.sizes)}",
            f"{total} += tl.dot({loads}{precision})",
        ]
        self._close(loop)
        self._top.known[dot] = total

    def _store(self, stores: list[tuple[Term, Memory]], scope: _Scope, remark: str = "") -> None:
        values = self._compute([term for term, _ in stores], scope)
        scope.lines += [f"# {remark}"] * bool(remark)
        for value, (_, memory) in zip(values, stores, strict=True):
            place, mask = self._address(memory, scope)
            scope.lines.append(f"tl.store({place}, {value}{mask})")

    def _compute(self, roots: Sequence[Term], scope: _Scope) -> list[str]:
        def stops(term: Term) -> bool:
            return self._kernel.loads(term) or term in self._home(term, scope).known

        for term in reached(roots, stops):
            if not stops(term):
                self._value(term, scope)
        return [self._value(term, scope) for term in roots]

    def _home(self, term: Term, scope: _Scope) -> _Scope:
        """What is the same in every turn of a loop is computed before it."""
        inside = scope.inside and term not in self._kernel.folds
        return scope if inside or self._varies(term.axes) else self._top

    def _varies(self, axes: Axes) -> bool:
        return bool(set(atoms(axes)) & set(self._columns))

    def _value(self, term: Term, scope: _Scope) -> str:
        scope = self._home(term, scope)
        if term in scope.known:
            return scope.known[term]
        if term.memory and self._kernel.loads(term):
            place, mask = self._address(term.memory, scope)
            idle = self._lowering.plain and term.memory.dtype == "float32"
            cast = ".to(tl.float32)" if term.dtype == "float32" and not idle else ""
            return self._assign(term, term.memory.name, f"tl.load({place}{mask}){cast}", scope)
        if term.remark and term.remark != self._remark:
            self._compute(term.operands[:1], scope)
            self._remark = term.remark
            scope.lines.append(f"# {term.remark}")
        text = self._expression(term, [self._value(each, scope) for each in term.operands], scope)
        if term.fold:
            name, neutral, step, function = _FOLDS[term.fold]
            along = self.layout.along
            along = along.partition(",")[0] if name == "carry" else along
            text = f"{function}(tl.where(mask, {text}, {neutral}), {along})"
            if scope is not self._top:  # A scan, which goes on from the end of the last block.
                carry = self._filled(name, neutral, "float32", self._row_shape())
                value = self._assign(term, term.name, step.format(carry, text), scope)
                last = f"tl.where(column == start + BLOCK - 1, {value}, 0.0)"
                scope.lines.append(f"{carry} = tl.sum({last}, {self.layout.along})")
                return value
        if not term.name:
            whole = re.fullmatch(r"[\w.]+\(.*\)", text) and (term.fold or text.count("(") == 1)
            return scope.known.setdefault(term, text if whole else f"({text})")
        return self._assign(term, term.name, text, scope)

    def _row_shape(self) -> str:
        return self.layout.shape.replace("BLOCK", "1") if "ROWS" in self.layout.shape else ""

    def _expression(self, term: Term, operands: Iterable[str], scope: _Scope) -> str:
        holes = {}
        if "{count}" in term.text:
            holes["count"] = self.sizes.of(term.over)
        if "{index}" in term.text:
            holes["index"] = offset(atoms(term.over), self._top.indices, self.sizes)
        if "{source}" in term.text:
            holes["source"] = offset(atoms(term.over), scope.indices, self.sizes)
        return term.text.format(*operands, **holes)

    def _assign(self, term: Term, name: str, text: str, scope: _Scope) -> str:
        variable = scope.known[term] = self._variable(name or "y", scope)
        scope.lines.append(f"{variable} = {text}")
        return variable

    def _filled(self, name: str, value: str, dtype: str, shape: str | None = None) -> str:
        shape = self.layout.shape if shape is None else shape
        kind = "tl.float64" if dtype == "float64" else "tl.float32"
        made = (
            f"zeros(({shape}), {kind})" if value == "0.0" else f"full(({shape}), {value}, {kind})"
        )
        self._top.lines.append(f"{(variable := self._variable(name, self._top))} = tl.{made}")
        return variable

    def _address(self, memory: Memory, scope: _Scope) -> tuple[str, str]:
        """A pointer, and the mask that goes with it as a last argument."""
        axes, pointer = memory.axes, self._pointer(memory)
        if not axes:
            return pointer, ""
        if memory.strided:
            place = strided_offset(memory, scope.indices, self.sizes)
        elif axes == self._kernel.space and not scope.inside and len(self._walked(axes)) > 1:
            place = "offsets"
        else:
            place = offset(axes, scope.indices, self.sizes)
        walked = self._walked(axes) - {"batch", "part"}
        if scope.inside:
            steps = self._window.over if self._window else ()
            mask = scope.inside if without(axes, steps) else ""
        elif len(walked) == 1:
            mask = self.layout.column_mask if "column" in walked else self.layout.row_mask
        else:
            mask = "mask" * bool(walked)
        return f"{pointer} + {place}", mask and f", mask={mask.format_map(self.sizes)}"

    def _walked(self, axes: Axes) -> set[str]:
        return {index.text for index in self._top.indices if set(index.axes) & set(axes)}

    def _pointer(self, memory: Memory) -> str:
        taken = {*self._lowering.taken, *(name for name, _ in self.pointers.values())}
        fresh = free_name(f"{memory.name}_ptr", taken), memory
        return self.pointers.setdefault((memory.name, memory.strided), fresh)[0]

    def _loop(self) -> _Scope:
        return _Scope(list(self._top.indices))

    def _close(self, loop: _Scope) -> None:
        if self._window and not self._window.over:
            return self._top.lines.extend(loop.lines)
        lines = indent("\n".join(self._with_offsets(loop)), " " * 4)
        self._top.lines.append(f"{self.layout.loop.format_map(self.sizes)}\n{lines}")

    def _with_offsets(self, scope: _Scope) -> list[str]:
        own = [line for line in scope.lines if not line.startswith("for ")]
        if "size" in self.sizes.named or not any("+ offsets" in line for line in own):
            return scope.lines
        return [f"offsets = {offset(self._kernel.space, scope.indices, self.sizes)}", *scope.lines]

    def _variable(self, wish: str, scope: _Scope) -> str:
        self._variables.append((wish, scope))
        return f"@{len(self._variables) - 1}@"

    def _named(self, text: str, taken: Iterable[str] = ()) -> str:
        """A variable gets its wish unless another of that name is still needed. A loop that set
        a name from outside it would carry that into its next turn."""
        lines = [[int(each) for each in _VARIABLE.findall(line)] for line in text.split("\n")]
        last = {variable: at for at, line in enumerate(lines) for variable in line}
        fixed = {*layouts.RESERVED, *self.sizes.values, *(n for n, _ in self.pointers.values())}
        names: dict[int, str] = {}
        for at, line in enumerate(lines):
            for variable in (each for each in line if each not in names):
                wish, scope = self._variables[variable]
                held = {
                    name
                    for other, name in names.items()
                    if last[other] > at or self._variables[other][1] is self._top is not scope
                }
                names[variable] = free_name(wish, {*fixed, *taken, *held})
        return _VARIABLE.sub(lambda found: names[int(found[1])], text)


def _times(text: str, factor: int) -> str:
    text = f"({text})" if " + " in text else text
    return text if factor == 1 else f"{text} * {factor}"
