"""Turns a flat graph into terms, by the table."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rl.graphs.graph import Graph, Node, Size, Value
from rl.teacher import table
from rl.teacher.layouts import LONGEST_ROW, RESERVED
from rl.teacher.terms import (
    Axes,
    Memory,
    Tap,
    Term,
    Unsupported,
    View,
    atoms,
    by_eye,
    extent,
    free_name,
    new_axes,
    size,
    unify,
    union,
    without,
)

_DTYPES = ("float32", "float16", "bfloat16", "bool", "int32", "int64")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_FOLD = re.compile(r"\b(SUM|MAX|MIN|CUMSUM|CUMPROD|ACROSS)\(")
_EXTREME = re.compile(r"^(MAX|MIN)\([\w.(]*x\)+$", re.MULTILINE)
_FILLS = {"full": "fill_value", "scalar_tensor": "s", "zeros": 0.0, "ones": 1.0}
_POSITIONS = ("argmax", "argmin", "max", "min")
# These are read as they are, and all else as float32.
_NOT_NUMBERS = ("condition", "mask", "index")


class Lowering:
    def __init__(
        self,
        graph: Graph,
        names: Mapping[str, str],
        remarks: Mapping[str, str],
        for_use: bool,
        plain: bool,
    ) -> None:
        """`names` and `remarks` are by the name of a node's result."""
        self._names, self._remarks, self.name, self.remark = names, remarks, "", ""
        self.taken = set(RESERVED)
        self.views: dict[Value, View] = {}
        self.folds: list[Term] = []
        self.stores: list[tuple[Term, Memory]] = []
        self.prelude: list[str] = []
        """Lines of the launcher that name sizes."""
        self.plain, self.length = plain, by_eye if plain else extent
        self._further: dict[str, str] = {}
        given = [self.reserve(value.name) for value in graph.inputs]
        images = [x for x in graph.inputs if len(x.shape) in (4, 5)]
        lead = max(images, key=lambda x: sum(n > 1 for n in x.shape), default=None)
        self.inputs = [
            self._input(x, name, x is lead) for x, name in zip(graph.inputs, given, strict=True)
        ]
        self._graph, self.for_use = graph, for_use

    def begin(self, node: Node) -> None:
        if node.mutates or not node.makes:
            raise Unsupported(f"{node.op} writes in place")
        for value in node.makes:
            _require_plain(value)
        name = node.makes[0].name
        self.name, self.remark = self._names.get(name, name), self._remarks.get(name, "")
        self._further = {f"y{at}": x.name for at, x in enumerate(node.outputs) if x}

    def lower(self, node: Node) -> None:
        op, args = node.op, node.args
        result = node.makes[0]
        if op in ("reshape", "permute", "expand", "repeat"):
            self.views[result] = self._view(op, args, result)
        elif op == "broadcast_tensors":
            given = [self.views[each] for each in args["tensors"]]
            dims = self.broadcast(*(view.dims for view in given))
            pairs = zip(node.outputs, given, strict=True)
            self.views |= {value: View(view.term, dims) for value, view in pairs if value}
        elif (kind := op.removesuffix("_like")) in _FILLS and result.floating:
            number = self._number(args.get(str(_FILLS[kind]), _FILLS[kind]))
            fill = f"tl.full([], {number}, tl.float32)"
            self.views[result] = View(self.term(fill, []), self._new_dims(result.shape))
        elif op in ("triu", "tril") and (result.floating or result.dtype == "bool"):
            term, dims = self.views[args["self"]]
            places = {
                name: self.term("{source}", [], name, axes=dim, over=dim, dtype="int64")
                for name, dim in zip("ij", dims[-2:], strict=True)
            }
            kept = f"j - i {'>=' if op == 'triu' else '<='} diagonal"
            text = f"tl.where({kept}, x, 0.0)" if result.floating else f"x & ({kept})"
            y = self.evaluate(text, args, {"x": term, **places})["y"]
            y.dtype, self.views[result] = term.dtype, View(y, dims)
        elif op in table.TABLE and _exact_in_float32(node):
            self._apply(table.TABLE[op], node)
        else:
            raise Unsupported(op)

    def store(self, value: Value, name: str) -> Memory:
        term, dims = self.views[value]
        memory = Memory(self.reserve(name), value.dtype, dims, value.order)
        self.stores.append((term, memory))
        return memory

    def reserve(self, wish: str) -> str:
        self.taken.add(name := free_name(wish, self.taken))
        return name

    def term(self, text: str, operands: Sequence[Term], name: str = "", **fields: Any) -> Term:
        wide = "float64" in text or any(each.dtype == "float64" for each in operands)
        fields.setdefault("dtype", "float64" if wide and "float32" not in text else "float32")
        fields.setdefault("axes", union(each.axes for each in operands))
        term = Term(name or self.name, text, tuple(operands), remark=self.remark, **fields)
        self.folds += [term] if term.fold else []
        return term

    def broadcast(self, *shapes: Sequence[Axes]) -> tuple[Axes, ...]:
        dims: list[Axes] = [()] * max(map(len, shapes))
        for shape in shapes:
            for at, dim in enumerate(shape, len(dims) - len(shape)):
                dims[at] = dims[at] or dim
                unify(dims[at], dim or dims[at])
        return tuple(dims)

    def evaluate(
        self,
        text: table.Text,
        args: table.Args,
        tensors: Mapping[str, Term],
        over: Axes = (),
        space: Axes = (),
        taps: tuple[Tap, ...] = (),
    ) -> dict[str, Any]:
        """Makes the terms of an entry's lines, and returns them by name."""
        if not (lines := text if isinstance(text, str) else text(args)):
            raise Unsupported("these arguments")
        known = {**args, **tensors}
        known.setdefault("x", next(iter(known.values())))
        moments = table.LONG_MOMENTS if self.length(over) > LONGEST_ROW else table.MOMENTS
        lines = lines.replace("MOMENTS", moments)
        for line in (_keeping_nan(lines) if self.for_use else lines).splitlines():
            name, _, expression = line.rpartition(" = ")
            if all(known.get(each, "") is not None for each in _NAME.findall(expression)):
                wish = self.name if name in ("", "y") else self._further.get(name, name)
                known[name or "y"] = self._line(expression, wish, dict(known), over, space, taps)
        return known

    def _line(
        self, text: str, name: str, known: dict, over: Axes, space: Axes, taps: tuple[Tap, ...]
    ) -> Term:
        while found := _FOLD.search(text):
            kind, end = found[1], _closing(text, found.end())
            along = without(space, over) if kind == "ACROSS" else over
            inner, fields = self._bind(text[found.end() : end], known, over, taps)
            if taps:
                fields |= {"axes": space, "taps": taps}
            elif not kind.startswith("CUM"):
                fields["axes"] = without(fields["axes"], along)
            else:
                fields["axes"] = union((fields["axes"], along))
            if along or taps:
                # What has nothing to fold is its own sum, maximum and scan.
                fields |= {"fold": kind.replace("ACROSS", "SUM"), "over": along, "space": space}
            term = known[key := f"_{len(known)}"] = self.term(inner, name=name, **fields)
            text = text[: found.start()] + key + text[end + 1 :]
            term.name = name if text == key or not term.fold else ""
        if isinstance(known.get(text), Term):
            return known[text]
        text, fields = self._bind(text, known, over, taps)
        return self.term(text, name=name, **fields)

    def _bind(
        self, text: str, known: Mapping[str, Any], over: Axes, taps: tuple[Tap, ...]
    ) -> tuple[str, dict[str, Any]]:
        operands: list[Term] = []

        def spelt(found: re.Match[str]) -> str:
            if (word := found[0]) == "N":
                return "{count}"
            each = known.get(word)
            if word == "INDEX":
                axes = union(tap.target for tap in taps) or over
                each = self.term("{index}", [], "index", axes=axes, over=axes, dtype="int64")
            elif word == "SOURCE":
                axes = union(tap.source for tap in taps)
                each = self.term("{source}", [], "source", axes=axes, over=axes, dtype="int64")
            elif isinstance(each, Size):
                axes = new_axes(2, self._size(each))
                each = self.term("{count}", [], "count", over=axes, dtype="int64")
            if not isinstance(each, Term):
                return self._number(each) if word in known else word
            operands.extend([] if each in operands else [each])
            return f"{{{operands.index(each)}}}"

        text = _NAME.sub(spelt, text)
        return text, {"operands": operands, "axes": union(t.axes for t in operands), "over": over}

    def _apply(self, entry: table.Entry, node: Node) -> None:
        args, result = node.args, node.makes[0]
        given = {name: each for name, each in args.items() if isinstance(each, Value)}
        if not given:
            raise Unsupported(node.op)
        lead = max(given.values(), key=lambda each: len(each.shape))
        rank, shapes, tensors = len(lead.shape), [], {}
        along = [at % rank for at in entry.over(args, rank)] if rank else []
        for name, value in given.items():
            term, dims = self.views[value]
            if entry.by_channel and value is not lead:
                dims += ((),) * (rank - 2)
            if "ignore_index" in args and len(dims) < rank:  # One for each row of classes.
                dims = (*dims[: along[0]], (), *dims[along[0] :])
            elif not (value.floating or result.dtype == "bool" or name in _NOT_NUMBERS):
                term = self.term("{0}.to(tl.float32)", [term])
            shapes.append(dims)
            tensors[name] = term
        dims = self.broadcast(*shapes)
        over = union(dims[at] for at in sorted(along))
        if node.op == "group_norm":
            count = args["num_groups"]
            groups = new_axes(count, str(count), "G")
            rest = new_axes(extent(dims[1]) // count, f"({size(dims[1])} // {count})", "CG")
            if len(channels := atoms(dims[1])) == 1 and groups and rest:
                channels[0].parts = groups + rest
            unify(dims[1], groups + rest)
            over = without(over, groups)
        space = union(dims[at] for at in (lead.order if len(dims) == rank else range(len(dims))))
        known = self.evaluate(entry.text, args, tensors, over, space)
        for at, made in enumerate(node.outputs):
            if made is not None:
                if not isinstance(y := known.get(f"y{at or ''}"), Term):
                    raise Unsupported(f"result {at} of {node.op}")
                y.dtype = "bool" if made.dtype == "bool" else y.dtype
                self.views[made] = View(y, _left_of(dims, along, made))

    def _view(self, op: str, args: table.Args, result: Value) -> View:
        term, dims = self.views[args["self"]]
        if op == "permute":
            return View(term, tuple(dims[at] for at in args["dims"]))
        if op == "repeat":
            dims = ((),) * (len(result.shape) - len(dims)) + dims
            return View(term, tuple(map(operator.add, self._new_dims(args["repeats"]), dims)))
        new = self._new_dims(result.shape)
        if op == "expand":
            return View(term, self.broadcast(dims, new))
        unify(sum(dims, ()), sum(new, ()))
        return View(term, tuple(map(atoms, new)))

    def _input(self, value: Value, name: str, unpacked: bool) -> Memory:
        _require_plain(value)
        rank = len(value.shape)
        letters = "BC" + "DHW"[5 - rank :] if 3 <= rank <= 5 else ["S"] * rank
        sizes = [f"{name}.shape[{-1 if at + 1 == rank < 4 else at}]" for at in range(rank)]
        if unpacked:
            sizes = list(map(self.reserve, letters))
            self.prelude.append(f"{', '.join(sizes)} = {name}.shape")
        dims = tuple(map(new_axes, value.shape, sizes, letters))
        memory = Memory(name, value.dtype, dims, value.order, not value.dense)
        if self.plain and not value.dense:  # It is copied, as any other would be.
            memory = Memory(name, value.dtype, dims, tuple(range(rank)))
        dtype = "float32" if value.floating else value.dtype
        self.views[value] = View(Term(name, "", (), memory.axes, dtype, memory=memory), dims)
        return memory

    def _new_dims(self, shape: Sequence[int]) -> tuple[Axes, ...]:
        return tuple(new_axes(count, self._size(count)) for count in shape)

    def _size(self, count: int) -> str:
        """In the launcher, where a size that may change is read from an input."""
        sizes = {
            repr(each): f"{memory.name}.shape[{at}]"
            for value, memory in zip(self._graph.inputs, self.inputs, strict=True)
            for at, each in enumerate(value.shape)
        }
        if not isinstance(count, Size) or repr(count) in sizes:
            return sizes[repr(count)] if isinstance(count, Size) else str(count)
        if not set(_NAME.findall(repr(count))) <= sizes.keys():
            raise Unsupported("a size that no input has")
        return _NAME.sub(lambda name: sizes[name[0]], repr(count))

    def _number(self, number: Any) -> str:
        if isinstance(number, Size) or not isinstance(number, int | float):
            raise Unsupported(f"the argument {number}")
        return repr(number) if math.isfinite(number) else f'float("{number}")'


def _exact_in_float32(node: Node) -> bool:
    """Terms are floats or booleans. So are the few integers: positions and counts."""
    result, reads = node.makes[0], node.reads
    if result.dtype == "bool":
        return node.op in table.TESTS
    counts = node.op == "sum" and reads[0].dtype == "bool"
    exact = counts and reads[0].numel // result.numel <= 2**24
    return result.floating or exact or (node.op in _POSITIONS and reads[0].floating)


def _require_plain(value: Value) -> None:
    if value.dtype not in _DTYPES or not value.numel:
        raise Unsupported(f"{value.name} is empty or of {value.dtype}")


def _left_of(dims: tuple[Axes, ...], along: Sequence[int], result: Value) -> tuple[Axes, ...]:
    """The dimensions of a result: all of them, or without those that were folded."""
    kept = tuple(() if at in along else dim for at, dim in enumerate(dims))
    dropped = tuple(dim for at, dim in enumerate(dims) if at not in along)
    for each in (dims, kept, dropped, ((),) * len(result.shape)):
        if tuple(map(extent, each)) == result.shape:
            return each
    raise Unsupported(f"the shape of {result.name}")


def _keeping_nan(lines: str) -> str:
    """Triton's extremes pass over a NaN, which would hide from a user that training diverged."""
    for found in reversed(list(re.finditer(r"tl\.m(ax|in)imum\(", lines))):
        end = _closing(lines, found.end())
        lines = f"{lines[:end]}, tl.PropagateNan.ALL{lines[end:]}"
    lines = _EXTREME.sub(r"\g<0> + SUM(tl.where(x != x, x, 0.0))", lines)
    finite = 'top = MAX(x)\ntop = tl.where(tl.abs(top) == float("inf"), 0.0, top)'
    return lines.replace("x == y,", "(x == y) | (x != x),").replace("top = MAX(x)", finite)


def _closing(text: str, start: int) -> int:
    """Where the bracket closes that is open at `start`."""
    ends = (at for at in range(start, len(text)) if text[at] == ")")
    return next(at for at in ends if text.count("(", start, at) == text.count(")", start, at))
