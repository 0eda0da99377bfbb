"""How far an output may lie from the truth, and what to say when it lies further.

With x the reference's result in float64 and s the mean of |x|, an element may be off by

    (|x| + s) * (floor + margin * noise)

where `noise` is the largest such relative error that the reference makes in its own precision.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rl.scoring.verifier.drift import SameMean, Steady

# Relative errors that any honest kernel may make: approximate exp and division, a long sum.
# Each is well below the rounding of the next type down.
FLOORS = {
    "float64": 1e-10,
    "float32": 4e-5,
    "tf32": 2e-3,
    "float16": 2e-3,
    "bfloat16": 1.6e-2,
}
_MARGINS = {"float64": 8.0, "float32": 8.0, "tf32": 2.0, "float16": 4.0, "bfloat16": 4.0}
# Where the reference itself is this far off, it has crossed a jump, such as a threshold or a tie.
_JUMP = 0.05
_MAX_RELATIVE = 0.2
_FILLER = 9e3
# Three roundings to bfloat16, all to one side. In finer types the floor itself is far below 1%.
_STEADY_BFLOAT16 = 1.2e-2
_KERNELBENCH = {torch.float16: 1e-2, torch.bfloat16: 1e-2}


@dataclass(frozen=True)
class Expected:
    values: Tensor
    allowed: Tensor
    """How far each element may be off, beyond `relative` times its size."""
    like: Tensor
    """Without data: the shape and type that the output must have."""
    scale: float = 0.0
    undecided: float = 0.0
    """The share of elements on which the reference disagrees with float64, so any value passes."""
    drift: Steady | SameMean | None = None
    between: tuple[Tensor, Tensor] | None = None
    relative: float = 0.0
    """Spares a second tensor of the output's size, so that a group's trials take half the room."""

    def bounds(self) -> Tensor:
        if not self.relative:
            return self.allowed
        size = self.values.abs().nan_to_num_(0, 0)
        return torch.add(self.allowed, size, alpha=self.relative, out=size)

    def reaching(self, others: Sequence[Tensor]) -> "Expected":
        """Also accepts these results, and what lies between them and the first."""
        low, high = self.between or (self.values, self.values)
        for other in others:
            other = _comparable(other, low.dtype)
            other = torch.where(other.isfinite() & self.values.isfinite(), other, self.values)
            low, high = torch.minimum(low, other), torch.maximum(high, other)
        return replace(self, between=(low, high))

    def wrong(self, output: Tensor) -> Tensor:
        output = _comparable(output, self.values.dtype)
        bounds = self.bounds()
        right = (output - self.values).abs_() <= bounds
        if self.between:
            right |= (output - output.clamp(*self.between)).abs_() <= bounds
        if output.is_floating_point() and not right.all():
            right |= (output == self.values) | (output.isnan() & self.values.isnan())
        return ~right

    def accepts(self, output: Tensor) -> bool:
        return not self.wrong(output).any() and not self._drifts(output)

    def _drifts(self, output: Tensor) -> str | None:
        return self.drift.complaint(_comparable(output, self.values.dtype)) if self.drift else None

    def largest_error(self, output: Tensor) -> float:
        error = (_comparable(output, self.values.dtype) - self.values).abs_()
        return float(error.nan_to_num_(0, 0).max()) if error.numel() else 0.0

    def describe_miss(self, output: Tensor) -> str:
        wrong = self.wrong(output)
        if not wrong.any():
            return self._drifts(output) or ""
        output = _comparable(output, self.values.dtype)
        broken = wrong & ~output.isfinite()
        places = wrong.flatten().to(torch.uint8)
        first, last = int(places.argmax()), places.numel() - 1 - int(places.flip(0).argmax())
        error = torch.where(wrong, (output - self.values).abs(), 0).nan_to_num(torch.inf)
        worst = int(error.argmax())
        got, value, allowed = (
            tensor.broadcast_to(wrong.shape).flatten()[worst].item()
            for tensor in (output, self.values, self.bounds())
        )
        text = f"{int(wrong.sum()):,} of {wrong.numel():,} values are wrong"
        if first != last:
            text += f", from {_index(first, wrong)} to {_index(last, wrong)}"
        text += f". At {_index(worst, wrong)} it is {got:.7g}, and should be {value:.7g}"
        text += " exactly." if not allowed else f" ± {allowed:.2g}." if allowed < 1e38 else "."
        if count := int(broken.sum()):
            text += f" {count:,} are NaN or infinite; an element that is never written is NaN."
        return text


def expect(
    own: Tensor,
    exact: Tensor | None,
    precision: str,
    slack: float = 1.0,
    usual_scale: float = 0.0,
) -> Expected:
    """From the reference's result in its own precision and, if it runs so, in float64."""
    like = torch.empty_like(own, device="meta")
    if not (own.is_floating_point() or own.is_complex()):
        values = own.long()
        other = values if exact is None else exact.long()
        between = torch.minimum(values, other), torch.maximum(values, other)
        # One step apart is an edge. In bfloat16, most values of a quantiser lie at one.
        unsure = _share((other - values).abs() > 1)
        exactly = values.new_zeros(())
        return Expected(
            values, exactly, like, undecided=unsure, between=None if other is values else between
        )
    working = torch.float64 if own.dtype in (torch.float64, torch.complex128) else torch.float32
    own = _comparable(own, working)
    values = own if exact is None else _comparable(exact, working)
    finite = own.isfinite() & values.isfinite()
    if not finite.all():
        values = torch.where(finite, values, own)
    size = values.abs().nan_to_num_(0, 0)
    scale = _typical(size)
    floor = FLOORS[precision] * slack
    # Cancellation, as in exp(x) - 1, leaves an error that does not shrink with the output.
    limits = torch.finfo(like.dtype)
    absolute = max(2 * limits.tiny * limits.eps, min(floor, 1e-4) * usual_scale / 20)
    size += (least := scale + absolute / floor)
    error = (own - values).abs_().div_(size).nan_to_num_(0, 0)
    noise = float(error.max()) if error.numel() else 0.0
    jumps = error > _JUMP if noise > _JUMP else None
    if jumps is not None:
        noise = float(error.masked_fill_(jumps, 0).max())
    drift = None
    if precision == "bfloat16" and slack == 1 and absolute < floor * scale / 10:
        open_ended = ~finite if jumps is None else ~finite | jumps
        drift = Steady.around(
            values, own, size.masked_fill(open_ended, torch.inf), _STEADY_BFLOAT16
        )
    relative = min(floor + _MARGINS[precision] * noise, _MAX_RELATIVE)
    if jumps is None:
        allowed = values.new_tensor(least) * relative
        return Expected(values, allowed, like, scale, drift=drift, relative=relative)
    allowed = size.mul_(relative).masked_fill_(jumps, torch.finfo(working).max)
    return Expected(values, allowed, like, scale, _share(jumps), drift)


def expect_exactly(own: Tensor, exact: Tensor | None) -> Expected:
    values = _comparable((own if exact is None else exact).to(own.dtype), torch.float64)
    return Expected(values, values.new_zeros(()), torch.empty_like(own, device="meta"))


def expect_finite(own: Tensor, exact: Tensor | None, precision: str) -> Expected:
    """With `exact`, the mean must be right as well."""
    values = _comparable(own, torch.float32)
    allowed = values.new_full((), torch.finfo(torch.float32).max)
    drift = None
    if exact is not None and own.is_floating_point() and own.numel():
        drift = SameMean.around(exact, own, FLOORS[precision])
    return Expected(values, allowed, torch.empty_like(own, device="meta"), drift=drift)


def expect_as_kernelbench(own: Tensor) -> Expected:
    tolerance = _KERNELBENCH.get(own.dtype, 1e-4)
    values = _comparable(own, torch.float32)
    like = torch.empty_like(own, device="meta")
    return Expected(values, values.new_tensor(tolerance), like, relative=tolerance)


def _typical(size: Tensor) -> float:
    """The mean, but without a filler such as a mask's -1e9, which would excuse all the rest."""
    if not size.numel():
        return 0.0
    mean, top = torch.stack([size.mean(), size.max()]).tolist()
    if top < _FILLER:
        return mean
    ordinary = size < top
    # NaN where all are equal. A mask alone has nothing but zeros beside its filler.
    rest = float(torch.where(ordinary, size, 0).sum() / ordinary.sum())
    return rest if rest < top / 1000 else min(mean, top)  # The mean may have overflowed.


def _comparable(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).to(dtype)


def _share(marks: Tensor) -> float:
    return float(marks.sum()) / max(marks.numel(), 1)


def _index(position: int, tensor: Tensor) -> list[int]:
    index = []
    for size in reversed(tensor.shape):
        position, place = divmod(position, size)
        index.append(place)
    return index[::-1]
