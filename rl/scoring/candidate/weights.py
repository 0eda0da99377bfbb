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
        return name in (weight.name, weight.name.replace(".", "_"))

    def drawn_alike(weight: Weight, name: str) -> bool:
        return weight.varies and values[name] == weight.first_values

    def same_kind(weight: Weight, name: str) -> bool:
        return weight.varies and state[name].is_floating_point() == ("float" in weight.slot.dtype)

    rules: list[Callable[[Weight, str], bool]] = [
        lambda weight, name: named(weight, name) and "." in weight.name,
        # A bare `bias` may be the reference's `linear.bias`, though it has a `bias` as well.
        lambda weight, name: drawn_alike(weight, name) and weight.name not in state,
        named,
        drawn_alike,
        lambda weight, name: "." in name and _last(name) == _last(weight.name) and weight.varies,
        lambda weight, name: (
            same_kind(weight, name) and isinstance(state[name], nn.Parameter) == weight.is_parameter
        ),
        same_kind,
    ]
    # The same last part tells as much without a module before it, unless two weights share it.
    lasts = [_last(weight.name) for weight in weights]
    rules.insert(4, lambda weight, name: name == _last(weight.name) and lasts.count(name) == 1)
    free, paired = dict.fromkeys(state), {}
    for rule in rules:
        for weight in weights:
            fits = (n for n in free if own_shapes[n] == shapes[weight.name] and rule(weight, n))
            if weight.name not in paired and (name := next(fits, None)) is not None:
                paired[weight.name] = name
                del free[name]
    renamed = [w.name for w in weights if w.name in paired and not named(w, paired[w.name])]
    rivals = [shapes[name] for name in renamed] + [own_shapes[name] for name in free]
    return paired, [name for name in renamed if rivals.count(shapes[name]) > 1]


def _last(name: str) -> str:
    return name.rpartition(".")[2]


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
