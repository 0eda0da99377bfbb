"""Scales a problem down until Triton's interpreter runs it in a moment."""

import ast
import math
from typing import Any

from rl.errors import ProblemError
from rl.problem import Problem, Sizes
from rl.scoring.referee.reference import Reference, assigned_names
from rl.scoring.tensors import state_of, tensors_in

# Of the largest input, weight or output. The second is for problems that the first spoils.
TARGET_ELEMENTS = (4096, 131_072)
MAX_ELEMENTS = 1 << 22
# Below this a size is more often a kernel's width or a count of heads, and is halved last.
_LARGE = 16
_MAX_ATTEMPTS = 120
# A constant, and the place in it if it is a tuple or a list.
_Place = tuple[str, int | None]


def scale_down(problem: Problem, sizes: Sizes, target: int) -> tuple[Sizes, int]:
    """The sizes to use and their largest tensor's elements. No real tensor is allocated.

    Halves one constant at a time, the largest first, where the reference still runs afterwards;
    failing that, all that have the same value together.
    """
    reference = Reference(problem.source, problem.origin, sizes, "meta")
    values = {name: reference.namespace[name] for name in _literal_constants(problem.source)}
    values |= sizes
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
            smaller = Reference(problem.source, problem.origin, {**scaled, **change}, "meta")
            return _weigh(smaller, with_outputs)
        except ProblemError:
            return 0, math.inf

    # Left as they are, groups would end up with one channel each, and normalise it away.
    for name in [name for name, _ in _sizes_in(values) if name.endswith("groups")]:
        if weight[0] > target and attempt({name: 2})[1] <= 2 * weight[1]:
            values[name] = scaled[name] = 2
            weight = attempt({})
    stuck: set[_Place] = set()
    for _ in range(_MAX_ATTEMPTS):
        places = {place: size for place, size in _sizes_in(values).items() if place not in stuck}
        place = max(places, key=places.__getitem__, default=None)
        if place is None or weight[0] <= target * (1 if places[place] > _LARGE else 8):
            break
        equal = [other for other, size in _sizes_in(values).items() if size == places[place]]
        for halved in [[place], equal][: len(equal)]:
            change = _halved(values, halved)
            lighter = attempt(change)
            if lighter[1] < weight[1]:
                values, scaled, weight = values | change, scaled | change, lighter
                break
        else:
            stuck.add(place)
    return scaled, weight[0]


def describe(sizes: Sizes) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())


def constants_of(source: str) -> set[str]:
    return {name for statement in ast.parse(source).body for name in assigned_names(statement)}


def _weigh(reference: Reference, with_outputs: bool) -> tuple[int, float]:
    """The elements of the largest tensor, and of all. An empty tensor spoils a problem."""
    model, inputs = reference.build(0), reference.inputs(0)
    tensors = tensors_in(inputs) + list(state_of(model).values())
    if with_outputs:
        tensors += reference.run(model, inputs)
    counts = [tensor.numel() for tensor in tensors] or [0]
    return max(counts), sum(counts) if min(counts) else math.inf


def _literal_constants(source: str) -> list[str]:
    names: dict[str, bool] = {}
    for statement in ast.parse(source).body:
        read = any(
            isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in names
            for node in ast.walk(statement)
        )
        names |= dict.fromkeys(assigned_names(statement), not read)
    return [name for name, literal in names.items() if literal]


def _sizes_in(values: dict[str, Any]) -> dict[_Place, int]:
    found: dict[_Place, int] = {}
    for name, value in values.items():
        items = enumerate(value) if isinstance(value, tuple | list) else [(None, value)]
        found |= {(name, index): item for index, item in items if type(item) is int and item > 3}
    return found


def _halved(values: dict[str, Any], places: list[_Place]) -> dict[str, Any]:
    change: dict[str, Any] = {}
    for name, index in places:
        change[name] = _shrunk(change.get(name, values[name]), index)
    return change


def _shrunk(value: Any, index: int | None) -> Any:
    if index is not None:
        return type(value)(_shrunk(v, None) if i == index else v for i, v in enumerate(value))
    # An odd size stays odd, as it is there to show a missing mask.
    return value // 2 | value % 2
