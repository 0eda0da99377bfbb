"""Finds, in a submission's model, the place of each of the reference's weights."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor, nn

from rl.scoring.conditions import first_values
from rl.scoring.protocol import Weight


def pair_weights(
    weights: Sequence[Weight], state: Mapping[str, Tensor]
) -> tuple[dict[str, str], list[str]]:
    """The submission's name for each weight that has a place, and the weights for which another
    place would have fitted too. Both sides come in the order in which they were built."""
    shapes = {weight.name: _squeezed(weight.slot.shape) for weight in weights}
    own_shapes = {name: _squeezed(tensor.shape) for name, tensor in state.items()}
    values = {name: first_values(tensor) for name, tensor in state.items()}

    def named(weight: Weight, name: str) -> bool:
        spellings = weight.name, weight.name.replace(".", "_")
        return name in spellings and own_shapes[name] == shapes[weight.name]

    # Where one is missing, its like may have moved up: `net.4` to `net.2`, or `fc2` to `fc1`.
    unsure = [shapes[w.name] for w in weights if w.varies and not any(named(w, n) for n in state)]
    lasts = [_last(weight.name) for weight in weights]
    starts = {n: (own_shapes[n], values[n], isinstance(state[n], nn.Parameter)) for n in state}

    def same_start(weight: Weight, name: str) -> bool:
        return weight.varies and values[name] == weight.first_values

    def same_kind(weight: Weight, name: str) -> bool:
        return weight.varies and state[name].is_floating_point() == ("float" in weight.slot.dtype)

    rules: list[Callable[[Weight, str], bool]] = [
        lambda w, name: named(w, name) and shapes[w.name] not in unsure,
        lambda w, name: same_start(w, name) and len(set(values[name])) > 1,
        named,
        lambda w, name: name == _last(w.name) and lasts.count(name) == 1,
        lambda w, name: "." in name and _last(name) == _last(w.name) and w.varies,
        # Ones or zeros tell only where no other tensor starts so.
        lambda w, name: (
            same_start(w, name)
            and starts[name][2] == w.is_parameter
            and [*starts.values()].count(starts[name]) == 1
        ),
        lambda w, name: (
            same_kind(w, name) and isinstance(state[name], nn.Parameter) == w.is_parameter
        ),
        same_kind,
    ]
    free, paired = dict.fromkeys(state), {}
    for rule in rules:
        for weight in weights:
            fits = (n for n in free if own_shapes[n] == shapes[weight.name] and rule(weight, n))
            if weight.name not in paired and (name := next(fits, None)) is not None:
                paired[weight.name] = name
                del free[name]
    rivals = list(own_shapes.values())
    return paired, [n for n in paired if shapes[n] in unsure and rivals.count(shapes[n]) > 1]


def _last(name: str) -> str:
    return name.rpartition(".")[2]


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
