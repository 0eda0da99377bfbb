"""The places where a reference has more than one right answer: ties, and the edges of jumps.

Each mode numbers the places as a run meets them, so that what was measured in one run, in the
reference's own precision and in float64, can steer the next.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from rl.scoring import operators
from rl.scoring.tensors import even_sample
from rl.scoring.verifier.profile import EagerMode

# Two honest computations differ by a few times the largest error of one of them.
_MARGIN = 3.0
# Whole copies of inputs of gigabytes would not fit beside an exam.
_SAMPLE = 1 << 20
_SATURATING = ("clamp", "hardtanh", "masked_fill", "threshold", "scalar_tensor", "full")


@dataclass(frozen=True)
class Doubt:
    """How far the values at one place may lie from their true ones."""

    relative: float = 0.0
    scale: float = 0.0

    def of(self, values: Tensor) -> Tensor:
        return (values.abs().nan_to_num(0, 0) + self.scale) * self.relative


class _AtEachPlace(EagerMode):
    def __init__(self, products: bool) -> None:
        super().__init__()
        self._products = products
        self._count = 0
        self._pinned = {0.0}

    def __torch_dispatch__(
        self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, operators.name_of(operator)
        if kwargs.get("dtype") == torch.float32 and torch.get_default_dtype() == torch.float64:
            # After a `.float()` the run in float64 would err just as the reference does.
            kwargs = kwargs | {"dtype": torch.float64}
        if operators.jumps(operator, args, kwargs):
            at = 1 if name == "searchsorted" else 0
            moved = self._free(self.at_jump(self._next(), args[at]), args[at], args[1 - at :][:1])
            if name.endswith("_"):
                args[at].copy_(moved)
            else:
                args = (*args[:at], moved, *args[at + 1 :])
        if name.startswith(_SATURATING):
            self._pinned |= {each for each in args if type(each) in (int, float)}
        result = operator(*args, **kwargs)
        if operators.chooses(operator):
            named = dict(
                zip((each.name for each in operator._schema.arguments), args, strict=False)
            )
            return self.at_choice(self._next(), Choice(name, named | kwargs, result))
        if self._products and operators.is_product(name):
            return self.at_jump(self._next(), result)
        return result

    def at_jump(self, place: int, values: Tensor) -> Tensor:
        return values

    def at_choice(self, place: int, choice: "Choice") -> Any:
        return choice.result

    def _next(self) -> int:
        self._count += 1
        return self._count - 1

    def _free(self, moved: Tensor, values: Tensor, others: Sequence[Any]) -> Tensor:
        """A ReLU's zero, a clamp's bound and a value that meets itself carry no error."""
        if moved is values:
            return values
        exact = torch.isin(values, values.new_tensor(list(self._pinned)))
        for other in others:
            if isinstance(other, Tensor) and other.dim() == values.dim():
                fits = all(n in (1, m) for n, m in zip(other.shape, values.shape, strict=True))
                exact |= values == other if fits else False
        return torch.where(exact, values, moved)


class Recording(_AtEachPlace):
    def __init__(self, products: bool) -> None:
        super().__init__(products)
        self.values: list[Tensor] = []

    def at_jump(self, place: int, values: Tensor) -> Tensor:
        self.values.append(even_sample(values, _SAMPLE))
        return values

    def at_choice(self, place: int, choice: "Choice") -> Any:
        self.values.append(even_sample(choice.source, _SAMPLE))
        return choice.result


def doubts(own: list[Tensor], exact: list[Tensor]) -> list[Doubt]:
    """No doubt at all where the two runs took different paths."""
    if [each.shape for each in own] != [each.shape for each in exact]:
        return []
    return list(map(_doubt, own, exact))


def _doubt(own: Tensor, exact: Tensor) -> Doubt:
    # Whole numbers come from an earlier jump, which has a doubt of its own.
    if not own.is_floating_point() or not own.numel() or not bool(exact.frac().any()):
        return Doubt()
    size = exact.abs().nan_to_num_(0, 0)
    scale = float(size.nanmedian())  # Not the mean, which a mask's -1e9 would take over.
    error = (own - exact).abs_().div_(size.add_(scale)).nan_to_num_(0, 0)
    # What is further off has crossed an earlier edge.
    worst = float(error.masked_fill_(error > 0.05, 0).max())
    return Doubt(_MARGIN * max(worst, torch.finfo(own.dtype).eps / 2) if worst else 0.0, scale)


class Leaning(_AtEachPlace):
    """Moves the values before each jump by all of their doubt, to one side."""

    def __init__(self, products: bool, doubts: list[Doubt], side: int) -> None:
        super().__init__(products)
        self._doubts = dict(enumerate(doubts))
        self._side = side

    def at_jump(self, place: int, values: Tensor) -> Tensor:
        doubt = self._doubts.get(place, Doubt())
        return values + self._side * doubt.of(values) if doubt.relative else values


class Choice:
    """One call of topk, sort, argmax or their kin, with the chosen dimension last."""

    def __init__(self, name: str, arguments: dict[str, Any], result: Any) -> None:
        self.result = result
        self._ordered = arguments.get("sorted", True)
        self._running = name.startswith("cum")
        self.stable = bool(arguments.get("stable"))
        self._indices = result if isinstance(result, Tensor) else result[1]
        source, dim = arguments["self"], arguments.get("dim", None if "arg" in name else -1)
        if dim is None or not source.dim():
            source, dim = source.flatten(), 0
        self._dim = dim % source.dim()
        self._shape = [-1 if at == self._dim else size for at, size in enumerate(source.shape)]
        self.source = source.movedim(self._dim, -1)
        self.picks = self.as_picks(self._indices)

    def as_picks(self, indices: Tensor) -> Tensor:
        return indices.reshape(self._shape).movedim(self._dim, -1).long()

    def valid(self, picks: Tensor, doubt: Doubt) -> Tensor:
        """For each row, whether `picks` are as good as the reference's."""
        inside = picks.clamp(0, self.source.shape[-1] - 1)
        ours, theirs = self.source.gather(-1, self.picks), self.source.gather(-1, inside)
        if not self._ordered:
            ours, theirs = ours.sort().values, theirs.sort().values
        good = ours == theirs
        if doubt.relative:
            good |= (ours - theirs).abs() <= doubt.of(ours)
        good &= inside == picks
        if self._running:
            return (good & (picks <= torch.arange(picks.shape[-1], device=picks.device))).all(-1)
        return good.all(-1) & (picks.sort().values.diff() > 0).all(-1)

    def with_picks(self, picks: Tensor) -> Any:
        def shaped(tensor: Tensor) -> Tensor:
            return tensor.movedim(-1, self._dim).reshape(self._indices.shape).contiguous()

        if isinstance(self.result, Tensor):
            return shaped(picks)
        return shaped(self.source.gather(-1, picks)), shaped(picks)


Proposals = Callable[[Choice], list[Tensor]]


class Choosing(_AtEachPlace):
    """Breaks each tie as proposed, in the rows where that is valid. All that follows from a choice
    then follows from the submission's."""

    def __init__(self, products: bool, doubts: list[Doubt], propose: Proposals) -> None:
        super().__init__(products)
        self._doubts = dict(enumerate(doubts))
        self._propose = propose

    def at_choice(self, place: int, choice: Choice) -> Any:
        doubt, picks = self._doubts.get(place, Doubt()), choice.picks
        if choice.stable and not doubt.relative:
            return choice.result
        for proposed in self._propose(choice):
            picks = torch.where(choice.valid(proposed, doubt)[..., None], proposed, picks)
        return choice.with_picks(picks)


def as_returned(outputs: Sequence[Tensor]) -> Proposals:
    """The submission's own indices, if it returns them."""
    whole = [each for each in outputs if not (each.is_floating_point() or each.is_complex())]
    return lambda choice: [
        choice.as_picks(each) for each in whole if each.numel() == choice.picks.numel()
    ]


def from_one_end(last: bool) -> Proposals:
    """For a submission that does not show its indices: the first of equals, or the last."""

    def propose(choice: Choice) -> list[Tensor]:
        source, count = choice.source.flip(-1) if last else choice.source, choice.picks.shape[-1]
        if count == 1:  # A sort would take many times the memory.
            orders = [source.argmax(-1, keepdim=True), source.argmin(-1, keepdim=True)]
        else:
            orders = [source.argsort(stable=True, descending=d)[..., :count] for d in (True, False)]
        return [source.shape[-1] - 1 - order if last else order for order in orders]

    return propose
