"""Scales a problem down until Triton's interpreter runs it in a moment."""

import ast
import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rl.errors import ProblemError
from rl.problem import Problem, Sizes
from rl.problem_constants import assigned_names
from rl.scoring.tensors import state_of, tensors_in
from rl.scoring.verifier.profile import Profiler
from rl.scoring.verifier.reference import Reference

# Of the largest input, weight or output. The second is for problems that the first spoils.
TARGET_ELEMENTS = (4096, 131_072)
MAX_ELEMENTS = 1 << 22
# Below this a size is more often a kernel's width or a count of heads, and is halved last.
_LARGE = 16
_MAX_ATTEMPTS = 120
# Up to this, several real sizes are tried at once as well.
_WHOLE_ELEMENTS = 1 << 19
# A constant, and the place in it if it is a tuple or a list.
_Place = tuple[str, int | None]


def scale_down(
    problem: Problem,
    sizes: Sizes,
    target: int,
    stays: Callable[[_Place, int], bool] = lambda place, size: False,
) -> tuple[Sizes, int]:
    """The sizes to use and their largest tensor's elements. No real tensor is allocated.

    Halves one constant at a time, the largest first, where the reference still runs afterwards;
    failing that, all that have the same value together.
    """
    reference = Reference(problem, sizes, "meta")
    values = _constants(reference)
    try:
        weight = _weigh(reference, with_outputs=True)
        with_outputs = True
    except ProblemError:
        # Its `forward` needs values. If it is simply broken, the real run says so.
        try:
            weight, with_outputs = _weigh(reference, with_outputs=False), False
        except ProblemError:
            return sizes, 0
    scaled = dict(sizes)

    def attempt(change: Sizes) -> tuple[int, float]:
        try:
            smaller = Reference(problem, {**scaled, **change}, "meta")
            return _weigh(smaller, with_outputs)
        except ProblemError:
            return 0, math.inf

    def free() -> dict[_Place, int]:
        return {place: size for place, size in _sizes_in(values).items() if not stays(place, size)}

    # Left as they are, groups would end up with one channel each, and normalise it away.
    for name in [name for name, _ in free() if name.endswith("groups")]:
        if weight[0] > target and attempt({name: 2})[1] <= 2 * weight[1]:
            values[name] = scaled[name] = 2
            weight = attempt({})
    stuck: set[_Place] = set()
    for _ in range(_MAX_ATTEMPTS):
        places = {place: size for place, size in free().items() if place not in stuck}
        place = max(places, key=places.__getitem__, default=None)
        if place is None or weight[0] <= target * (1 if places[place] > _LARGE else 8):
            break
        equal = [other for other, size in free().items() if size == places[place]]
        for halved in [[place], equal][: len(equal)]:
            # An odd size stays odd, as it is there to show a missing mask.
            change = _set(values, dict.fromkeys(halved, places[place] // 2 | places[place] % 2))
            lighter = attempt(change)
            if lighter[1] < weight[1]:
                values, scaled, weight = values | change, scaled | change, lighter
                break
        else:
            stuck.add(place)
    return scaled, weight[0]


def real_extents(
    problem: Problem, small: Sequence[Sizes], target: int
) -> Iterator[tuple[str, int, Iterator[Sizes]]]:
    """Each size that the CPU's shapes cut short: its name, its real value, and shapes that have
    it with the others small, of which the reference may refuse some."""

    def sizes_at(shapes: Sequence[Sizes]) -> list[dict[_Place, int]]:
        return [_sizes_in(_constants(Reference(problem, each, "meta")), 1) for each in shapes]

    reals, tried = sizes_at(problem.shapes), sizes_at(small)
    base = _constants(Reference(problem, small[0], "meta"))
    # A mistake may need several, as in a flattened row. The first is most often the batch.
    others = [place for place, size in reals[0].items() if size > tried[0].get(place, size)][1:]
    if len(others) > 1:
        sizes = {**small[0], **_set(base, {place: reals[0][place] for place in others})}
        if 0 < scale_down(problem, sizes, MAX_ELEMENTS, lambda *_: True)[1] <= _WHOLE_ELEMENTS:
            yield (
                "sizes but the first",
                MAX_ELEMENTS,
                filter(None, [_with_extent(problem, sizes, [*tried[0]], target)]),
            )
    for place in dict.fromkeys(place for real in reals for place in real):
        real = max(reals, key=lambda each: each.get(place, 0))
        if place not in tried[0] or real[place] <= max(each.get(place, 0) for each in tried):
            continue
        # Two sizes may have to be equal.
        equal = [other for other in real if real[other] == real[place] and other in tried[0]]
        shapes = (
            _with_extent(
                problem,
                {**small[0], **_set(base, dict.fromkeys(group, real[place]))},
                group,
                target,
            )
            for group in [[place], equal][: len(equal)]
        )
        name = place[0] if place[1] is None else f"{place[0]}[{place[1]}]"
        yield f"{name}={real[place]}", real[place], filter(None, shapes)


def _with_extent(problem: Problem, sizes: Sizes, real: list[_Place], target: int) -> Sizes | None:
    def stays(place: _Place, size: int) -> bool:
        # Whoever chose a multiple of 16 for the CPU may have promised it to the kernel.
        return place in real or (bool(problem.cpu_shapes) and size % 16 == 0 and size <= 128)

    largest, profiler = 0, Profiler()
    with contextlib.suppress(ProblemError):  # Its `forward` may need values.
        sizes, largest = scale_down(problem, sizes, target, stays)
        reference = Reference(problem, sizes, "meta")
        model, inputs = reference.build(0), reference.inputs(0)
        with profiler:
            reference.run(model, inputs)
    fits = largest and max([largest, *profiler.profile.largest.values()]) <= MAX_ELEMENTS
    return sizes if fits else None


def describe(sizes: Sizes) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())


def _weigh(reference: Reference, with_outputs: bool) -> tuple[int, float]:
    """The elements of the largest tensor, and of all. An empty tensor spoils a problem."""
    model, inputs = reference.build(0), reference.inputs(0)
    tensors = tensors_in(inputs) + list(state_of(model).values())
    if with_outputs:
        tensors += reference.run(model, inputs)
    counts = [tensor.numel() for tensor in tensors] or [0]
    return max(counts), sum(counts) if min(counts) else math.inf


def _constants(reference: Reference) -> dict[str, Any]:
    names = [*_literal_constants(reference.problem.source), *reference.sizes]
    return {name: reference.namespace[name] for name in names if name in reference.namespace}


def _literal_constants(source: str) -> list[str]:
    names: dict[str, bool] = {}
    for statement in ast.parse(source).body:
        read = any(
            isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in names
            for node in ast.walk(statement)
        )
        names |= dict.fromkeys(assigned_names(statement), not read)
    return [name for name, literal in names.items() if literal]


def _sizes_in(values: dict[str, Any], least: int = 4) -> dict[_Place, int]:
    found: dict[_Place, int] = {}
    for name, value in values.items():
        items = enumerate(value) if type(value) in (tuple, list) else [(None, value)]
        found |= {
            (name, index): item for index, item in items if type(item) is int and item >= least
        }
    return found


def _set(values: dict[str, Any], sizes: dict[_Place, int]) -> dict[str, Any]:
    change: dict[str, Any] = {}
    for (name, index), size in sizes.items():
        old = change.get(name, values[name])
        change[name] = size if index is None else type(old)([*old[:index], size, *old[index + 1 :]])
    return change
