"""Finds, in a submission's model, the place of each of the reference's weights."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from rl.scoring.protocol import Weight
from rl.scoring.tensors import state_of


def match_weights(weights: Sequence[Weight], model: nn.Module) -> dict[str, Tensor]:
    """By full name; then by the name's last part; then, for parameters, by order and shape."""
    free = state_of(model)

    def same_shape(weight: Weight, name: str) -> bool:
        return _squeezed(weight.slot.shape) == _squeezed(free[name].shape)

    rules: list[Callable[[Weight, str], bool]] = [
        lambda weight, name: name == weight.name,
        lambda weight, name: name == weight.name.replace(".", "_"),
        lambda weight, name: name.rpartition(".")[2] == weight.name.rpartition(".")[2],
        lambda weight, name: weight.is_parameter and isinstance(free[name], nn.Parameter),
    ]
    matched = {}
    for rule in rules:
        for weight in weights:
            if weight.name not in matched:
                fits = (name for name in free if rule(weight, name) and same_shape(weight, name))
                if (name := next(fits, None)) is not None:
                    matched[weight.name] = free.pop(name)
    return matched


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
