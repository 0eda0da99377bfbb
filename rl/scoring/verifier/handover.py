"""Gives a submission the reference's weights, and knows what may have gone wrong with that."""

from collections.abc import Callable
from typing import Any

from torch import nn

from rl.scoring.arena import Arena, ArenaLayout, tensor_at
from rl.scoring.conditions import first_values
from rl.scoring.protocol import Build, Weight
from rl.scoring.session import forged
from rl.scoring.tensors import state_of
from rl.scoring.verifier.survey import Survey


def lay_out_weights(
    survey: Survey, model: nn.Module, arena_of: Callable[[int], Arena], build: bool
) -> tuple[Build, Arena]:
    """With `build`, the request also asks for a new model."""
    layout, state = ArenaLayout(), state_of(model)
    weights = [
        Weight(
            name,
            layout.place(state[name], keep_layout=False),
            is_parameter := isinstance(state[name], nn.Parameter),
            is_parameter or name in survey.terms.state or first_values(state[name]) != first,
            first,
        )
        for name, first in survey.first_values.items()
        if not survey.terms.as_kernelbench
    ]
    arena = arena_of(layout.nbytes)
    for weight in weights:
        tensor_at(arena, weight.slot).copy_(state[weight.name])
    arguments = survey.reference.init_arguments if build else None
    return Build(arguments, tuple(weights), survey.sketch.allowance), arena


def pairing_hint(request: Build, answer: dict[str, Any]) -> str:
    """What to add to the feedback on a wrong result. Empty where every weight has its place."""
    missing, doubtful = answer.get("missing"), answer.get("doubtful")
    if not isinstance(missing, list) or not isinstance(doubtful, list):
        raise forged()

    def listed(names: list[Any]) -> str:
        return ", ".join([w.name for w in request.weights if w.varies and w.name in names][:4])

    if names := listed(missing):
        return f"`ModelNew` has no parameter or buffer to take the reference's {names}."
    if names := listed(doubtful):
        return (
            f"The reference's {names} could not be paired beyond doubt with `ModelNew`'s weights, "
            "which have other names. Use the reference's names."
        )
    return ""
