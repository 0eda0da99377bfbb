"""The terms of operators whose results have axes of their own: pools, products and the like."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rl.graphs.graph import CONVOLUTIONS, Node, Size, Value
from rl.teacher import table
from rl.teacher.lowering import Lowering
from rl.teacher.terms import (
    Axes,
    Tap,
    Term,
    Unsupported,
    View,
    atoms,
    extent,
    new_axes,
    reached,
    size,
    unify,
    union,
    without,
)


def _pool(lowering: Lowering, node: Node) -> View:
    args, result, backward = node.args, node.makes[0], node.op.endswith("backward")
    count = int(node.op.partition("pool")[2][0])
    read = {name: lowering.views[args[name]] for name in args if isinstance(args[name], Value)}
    shaped = read.pop("self") if backward else None
    dims = lowering.broadcast(*(view.dims for view in read.values()))
    steps = [new_axes(each, str(each)) for each in _each(args["kernel_size"], count)]
    taps = _taps(dims, steps, {**args, "stride": args["stride"] or args["kernel_size"]}, backward)
    if shaped:
        lowering.broadcast(dims[:-count], shaped.dims[:-count])
    targets = shaped.dims[-count:] if shaped else _slid(lowering, taps, result, args)
    taps = tuple(tap._replace(target=each) for tap, each in zip(taps, targets, strict=True))
    dims = (*dims[:-count], *targets)
    tensors = {name: view.term for name, view in read.items()}
    text, space = table.POOLS[node.op], _space(dims, result)
    if lowering.for_use and not backward:  # It reads more than it writes, so it walks as it reads.
        loads = [x.memory.axes for x in reached([*tensors.values()], lambda _: False) if x.memory]
        last = atoms(max(loads, key=extent, default=())[-1:])
        space = without(space, last) + last if {*last} <= {*union(dims[:-count])} else space
    known = lowering.evaluate(text, args, tensors, union(steps), space, taps)
    if "indices" in node.op and extent(union(tap.source for tap in taps)) > 2**24:
        raise Unsupported("positions that float32 does not hold")
    if node.outputs[-1] and len(node.outputs) > 1:
        lowering.views[node.outputs[-1]] = View(known["y1"], dims)
    return View(known["y" if node.outputs[0] else "y1"], dims)


def _flip(lowering: Lowering, node: Node) -> View:
    term, dims = lowering.views[node.args["self"]]
    taps = [Tap(dims[at], dims[at], flipped=True) for at in node.args["dims"]]
    return View(_shifted(lowering, term, taps, dims, node.makes[0]), dims)


def _slice(lowering: Lowering, node: Node) -> View:
    args = node.args
    if node.op == "slice":
        return _stretch(
            lowering, node, node.makes[0], args["start"] or 0, args["end"], args["step"]
        )
    start = args["index" if node.op == "select" else "start"]
    return _stretch(lowering, node, node.makes[0], start, length=str(args.get("length", 1)))


def _split(lowering: Lowering, node: Node) -> View:
    args, start = node.args, 0
    whole = _fixed(node.reads[0].shape[args["dim"]])
    lengths = args.get("split_sizes") or [args.get("split_size") or -(-whole // args["chunks"])]
    for made, length in zip(node.outputs, itertools.cycle(lengths)):
        if made:
            lowering.views[made] = _stretch(lowering, node, made, start, start + length)
        start += length
    return lowering.views[node.makes[0]]


def _stretch(
    lowering: Lowering,
    node: Node,
    made: Value,
    start: int,
    end: int | None = None,
    step: int = 1,
    length: str = "",
) -> View:
    term, dims = lowering.views[node.reads[0]]
    at, selects = node.args["dim"], node.op == "select"
    whole = _fixed(node.reads[0].shape[at], start, end or 0)
    first, last = (
        f"({whole} - {min(-n, whole)})" if n < 0 else str(min(n, whole))
        for n in (start, whole if end is None else end)
    )
    length = length or (f"({last} - {first})" if start else last)
    length = length if step == 1 else f"(({length} + {step} - 1) // {step})"
    target = () if selects else new_axes(_fixed(made.shape[at]), length)
    tap = Tap(dims[at], target, stride=step, start=first * bool(start))
    dims = (*dims[:at], *[target] * (not selects), *dims[at + 1 :])
    return View(_shifted(lowering, term, [tap], dims, made), dims)


def _slice_backward(lowering: Lowering, node: Node) -> View:
    args, at, result = node.args, node.args["dim"], node.makes[0]
    term, dims = lowering.views[node.reads[0]]
    count = _fixed(result.shape[at], node.reads[0].shape[at], args["start"], args["end"])
    start, _, step = slice(args["start"], args["end"], args["step"]).indices(count)
    tap = Tap(dims[at], new_axes(count, str(count)), (), step, -start, transposed=True)
    dims = (*dims[:at], tap.target, *dims[at + 1 :])
    return View(_shifted(lowering, term, [tap], dims, result), dims)


def _pad(lowering: Lowering, node: Node) -> View:
    args, result = node.args, node.makes[0]
    if args.get("mode", "constant") != "constant" or args["value"] or min(args["pad"]) < 0:
        raise Unsupported("padding with anything but zeros")
    _fixed(*args["pad"])
    term, given = lowering.views[args["self"]]
    dims = list(given)
    taps: list[Tap] = []
    for at, (before, after) in enumerate(zip(args["pad"][::2], args["pad"][1::2], strict=True), 1):
        if before or after:
            formula = f"{size(dims[-at])} + {before} + {after}"
            dims[-at] = _worked_out(lowering, "P", formula, result.shape[-at])
            taps.insert(0, Tap(given[-at], dims[-at], padding=before))
    return View(_shifted(lowering, term, taps, dims, result), tuple(dims))


def _cat(lowering: Lowering, node: Node) -> View:
    """The sum of its parts, each shifted to its place and zero elsewhere."""
    parts, at = [lowering.views[each] for each in node.args["tensors"]], node.args["dim"]
    lengths, result = tuple(own[at] for _, own in parts), node.makes[0]
    joined = _worked_out(lowering, "J", " + ".join(map(size, lengths)), result.shape[at])
    dims = lowering.broadcast(*((*own[:at], joined, *own[at + 1 :]) for _, own in parts))
    terms = []
    for number, (term, own) in enumerate(parts):
        tap = Tap(own[at], joined, after=lengths[:number])
        terms.append(_shifted(lowering, term, [tap], dims, result))
        terms[-1].name = "piece"
    return View(lowering.term(" + ".join(f"{{{n}}}" for n in range(len(terms))), terms), dims)


def _gather(lowering: Lowering, node: Node) -> View:
    source, index = node.reads
    term, own = lowering.views[source]
    places, theirs = lowering.views[index]
    if not (places.memory and own and union(theirs)):
        raise Unsupported("indices that are computed, or only one")
    at = node.args.get("dim", 0)
    dims = (*own[:at], *theirs, *own[at + 1 :])
    if node.op == "gather":
        if (*source.shape[:at], index.shape[at], *source.shape[at + 1 :]) != index.shape:
            raise Unsupported("indices for only a part of a tensor")
        dims = lowering.broadcast((*own[:at], (), *own[at + 1 :]), theirs)
    return View(
        _shifted(lowering, term, [Tap(own[at], (), places=places)], dims, node.makes[0]), dims
    )


def _worked_out(lowering: Lowering, wish: str, formula: str, count: int) -> Axes:
    """An axis whose size the launcher computes."""
    lowering.prelude.append(f"{(name := lowering.reserve(wish))} = {formula}")
    return new_axes(count, name, name)


def _shifted(
    lowering: Lowering, term: Term, taps: list[Tap], dims: Sequence[Axes], made: Value
) -> Term:
    """A window of one element."""
    space = _space(dims, made)
    return lowering.evaluate("SUM(x)", {}, {"x": term}, (), space, tuple(taps))["y"]


def _fixed(*numbers: int) -> int:
    if any(isinstance(each, Size) for each in numbers):
        raise Unsupported("a window that changes with a size")
    return numbers[0]


def _product(lowering: Lowering, node: Node) -> View:
    args, result = node.args, node.makes[0]
    if args.get("alpha", 1) != 1 or args.get("beta", 1) != 1:
        raise Unsupported("a scaled product")
    names = {"linear": ("input", "weight", "bias"), "addmm": ("mat1", "mat2", "self")}
    first, second, added = names.get(node.op, ("self", "other", ""))
    left, right, bias = args[first], args[second], args.get(added)
    a, b = lowering.views[left], lowering.views[right]
    # Where b's depth and columns are. A vector has no columns.
    inner, outer = (-1, -2) if node.op == "linear" or len(b.dims) == 1 else (-2, -1)
    across = b.dims[outer:][:1] if len(b.dims) > 1 else ()
    batch = lowering.broadcast(a.dims[:-2], b.dims[:-2])
    down = a.dims[-2:-1]
    if not (union(across) and without(union(a.dims[:-1]), union(b.dims[:-2])) and a.dims[-1]):
        # With a vector, a tile would be nearly all padding.
        unify(a.dims[-1], b.dims[inner])
        dims, lead = (*batch, *down, *across), max(left, right, key=lambda each: each.numel)
        space = union((_space(lowering.views[lead].dims, lead), *dims))
        terms = {"x": a.term, "w": b.term}
        total = lowering.evaluate("SUM(x * w)", {}, terms, a.dims[-1], space)["y"]
    else:
        depth, columns = _like(a.dims[-1], "K"), _like(across[0], "OC")
        b_dims = list(b.dims)
        b_dims[inner], b_dims[outer] = depth, columns
        operands = _read(lowering, left, (*a.dims[:-1], depth)), _read(lowering, right, b_dims)
        dims = (*batch, *down, columns)
        total = _dot(lowering, operands, depth, _space(dims, result), ())
    return _with_bias(lowering, View(total, dims), bias, 0)


def _convolution(lowering: Lowering, node: Node) -> View:
    args, result, transposed = node.args, node.makes[0], "transpose" in node.op
    x, w = lowering.views[args["input"]], lowering.views[args["weight"]]
    if len(x.dims) != len(w.dims) or isinstance(args["padding"], str):
        raise Unsupported("a convolution without a batch, or with padding by name")
    count = args["groups"]
    depthwise = count == extent(x.dims[1])
    groups = new_axes(count, size(x.dims[1]) if depthwise else str(count), "G")
    in_group = f"({size(w.dims[0])} // {size(groups)})" if groups else size(w.dims[0])
    names = ("IC", "OC") if transposed else ("OC", "IC")
    shared = new_axes(extent(w.dims[0]) // count, in_group, names[0])
    own = _like(w.dims[1], names[1])
    inputs, outputs = (shared, own) if transposed else (own, shared)
    steps = [_like(w.dims[at], f"K{'DHW'[at]}") for at in range(2 - len(w.dims), 0)]
    taps = _taps(x.dims, steps, args, transposed)
    targets = _slid(lowering, taps, result, args)
    taps = tuple(tap._replace(target=each) for tap, each in zip(taps, targets, strict=True))
    dims = (x.dims[0], groups + outputs, *targets)
    operands = (
        _read(lowering, args["input"], (x.dims[0], groups + inputs, *x.dims[2:])),
        _read(lowering, args["weight"], (groups + shared, own, *steps)),
    )
    depth = union((*steps, inputs) if args["input"].order[-1] == 1 else (inputs, *steps))
    space = _space(dims, result)
    if outputs and depth and union((x.dims[0], *targets)):
        total = _dot(lowering, operands, depth, space, taps)
    else:  # One filter for each group, as in a depthwise convolution.
        terms = dict(zip("xw", operands, strict=True))
        total = lowering.evaluate("SUM(x * w)", {}, terms, depth, space, taps)["y"]
    return _with_bias(lowering, View(total, dims), args["bias"], len(steps))


SHAPING = {
    **dict.fromkeys(table.POOLS, _pool),
    **dict.fromkeys(("linear", "matmul", "addmm"), _product),
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    "flip": _flip,
    **dict.fromkeys(("slice", "narrow", "select"), _slice),
    **dict.fromkeys(("split", "split_with_sizes", "chunk"), _split),
    "slice_backward": _slice_backward,
    **dict.fromkeys(("pad", "constant_pad_nd"), _pad),
    **dict.fromkeys(("gather", "index_select", "embedding"), _gather),
    "cat": _cat,
}


def _each(numbers: Sequence[int], count: int) -> Sequence[int]:
    return [*numbers] * count if len(numbers) == 1 else numbers


def _like(dim: Axes, name: str) -> Axes:
    """An axis of the same size that no other tensor shares."""
    return new_axes(extent(dim), size(dim), name)


def _space(dims: Sequence[Axes], value: Value) -> Axes:
    return union(dims[at] for at in value.order)


def _taps(dims: Sequence[Axes], steps: list[Axes], args: Any, transposed: bool) -> tuple[Tap, ...]:
    count = len(steps)
    _fixed(*(n for each in args.values() if isinstance(each, tuple) for n in each))
    numbers = (_each(args.get(name, (1,)), count) for name in ("stride", "padding", "dilation"))
    return tuple(
        Tap(source, (), step, stride, padding, dilation, transposed)
        for source, step, stride, padding, dilation in zip(
            dims[-count:], steps, *numbers, strict=True
        )
    )


def _slid(lowering: Lowering, taps: Sequence[Tap], result: Value, args: Any) -> tuple[Axes, ...]:
    """The result's last dimensions, whose sizes the launcher works out."""
    targets = []
    for at, tap in enumerate(taps, -len(taps)):
        given, width, stride, padding = size(tap.source), size(tap.step), tap.stride, tap.padding
        reach = width if tap.dilation == 1 else f"({tap.dilation} * ({width} - 1) + 1)"
        room = f"{given}{f' + 2 * {padding}' * bool(padding)} - {reach}"
        if tap.transposed:
            more = _each(args["output_padding"], len(taps))[at]
            formula = f"({given} - 1) * {stride}{f' - 2 * {padding}' * bool(padding)} + {reach}"
            formula += f" + {more}" * bool(more)
        elif args.get("ceil_mode"):  # No window starts in the padding.
            starts = f"triton.cdiv({given} + {padding}, {stride})"
            formula = f"min(triton.cdiv({room}, {stride}) + 1, {starts})"
        else:
            formula = f"({room}) // {stride} + 1"
        targets.append(_worked_out(lowering, ("OD", "OH", "OW")[at], formula, result.shape[at]))
    return tuple(targets)


def _read(lowering: Lowering, value: Value, dims: Sequence[Axes]) -> Term:
    """An operand of a product, from memory, with `dims` in place of its own."""
    term, own = lowering.views[value]
    memory = term.memory
    renamed = {atoms(old): new for old, new in zip(own, dims, strict=True)}
    # A view that regroups or repeats a tensor's dimensions is stored first, as any step is.
    if (
        not memory
        or memory.dtype != value.dtype
        or {*map(atoms, memory.dims), ()} != {*renamed, ()}
    ):
        memory = lowering.store(value, value.name)
    new = tuple(renamed.get(atoms(dim), ()) for dim in memory.dims)
    memory = replace(memory, dims=new, strided=False)
    return Term(memory.name, "", (), memory.axes, memory=memory)


def _dot(
    lowering: Lowering, operands: Sequence[Term], depth: Axes, space: Axes, taps: tuple[Tap, ...]
) -> Term:
    return lowering.term("", operands, axes=space, fold="DOT", over=depth, space=space, taps=taps)


def _with_bias(lowering: Lowering, view: View, bias: Value | None, after: int) -> View:
    if bias is None:
        return view
    term, dims = lowering.views[bias]
    dims = lowering.broadcast(view.dims, dims + ((),) * after)
    return View(lowering.term("{0} + {1}", [view.term, term]), dims)
