"""Makes the inputs of one call, and what its outputs must be."""

import contextlib
import dataclasses
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rl.errors import ProblemError
from rl.scoring.referee import tolerance
from rl.scoring.referee.profile import Profile, TruncatingToTf32
from rl.scoring.referee.reference import Reference, in_float64
from rl.scoring.referee.tolerance import Expected
from rl.scoring.referee.variations import USUAL, Variation
from rl.scoring.tensors import tensors_in

# A sum can cancel to nearly nothing, and a few elements give no scale to judge it by.
_FEW_ELEMENTS = 256
_NUDGES = 4
_MAX_UNDECIDED = 1e-3


@dataclass(frozen=True)
class Terms:
    """What holds for every trial of a problem at one size."""

    profile: Profile
    variable: tuple[bool, ...]
    """For each input tensor, whether variations apply: not to integers, labels or masks."""
    changed: tuple[int, ...]
    """The input tensors that the reference changes."""
    updated: tuple[int, ...]
    """Those of them that it does not return. They are expected like outputs, after the outputs."""
    tf32: bool
    as_kernelbench: bool
    in_float64: bool
    """Whether the reference runs, and fits, in float64."""
    usual_scales: tuple[float, ...] = ()


@dataclass(frozen=True)
class Trial:
    variation: Variation
    inputs: list[Any]
    expected: list[Expected]

    @property
    def finite(self) -> bool:
        return all(bool(each.values.isfinite().all()) for each in self.expected)

    @property
    def decisive(self) -> bool:
        return all(each.undecided <= _MAX_UNDECIDED for each in self.expected)


class TrialMaker:
    """One draw of the weights, and any number of draws of the inputs."""

    def __init__(
        self, reference: Reference, terms: Terms, seed: int, surveying: bool = False
    ) -> None:
        """A survey finds out whether float64 fits. An exam must not change its mind."""
        self._excused = Exception if surveying else ProblemError
        self._reference = reference
        self.terms = terms
        self._seeds = random.Random(seed)
        self.model = reference.build(self._seeds.getrandbits(62), not terms.as_kernelbench)
        self._twin = None
        if terms.in_float64:
            with contextlib.suppress(self._excused):
                self._twin = in_float64(self.model)

    @property
    def has_twin(self) -> bool:
        return self._twin is not None

    def make(self, variation: Variation = USUAL) -> Trial:
        inputs = self._vary(self._reference.inputs(self._seeds.getrandbits(62)), variation)
        return Trial(variation, inputs, self.expect(inputs, variation))

    def run(self, inputs: list[Any]) -> list[Tensor]:
        if self.terms.changed:
            inputs = tree_map_only(Tensor, Tensor.clone, inputs)
        with TruncatingToTf32() if self.terms.tf32 else contextlib.nullcontext():
            return self._results(self.model, inputs)

    def _results(self, model: Any, inputs: list[Any]) -> list[Tensor]:
        outputs, tensors = self._reference.run(model, inputs), tensors_in(inputs)
        return outputs + [tensors[index] for index in self.terms.updated]

    def expect(self, inputs: list[Any], variation: Variation) -> list[Expected]:
        outputs = self.run(inputs)
        if self.terms.as_kernelbench:
            return [tolerance.expect_as_kernelbench(output) for output in outputs]
        if variation.any_finite:
            return [tolerance.expect_finite(output) for output in outputs]
        exact = self._run_exactly(inputs, outputs, adjust=None)
        if variation.exact:
            return list(map(tolerance.expect_exactly, outputs, exact))
        scales = self.terms.usual_scales or [0.0] * len(outputs)
        expected = [
            tolerance.expect(own, truth, self._precision(own), variation.slack, scale)
            for own, truth, scale in zip(outputs, exact, scales, strict=True)
        ]
        return self._allow_for_cancellation(inputs, outputs, exact, expected)

    def _vary(self, inputs: list[Any], variation: Variation) -> list[Any]:
        if variation.change is None:
            return inputs
        chosen = list(self.terms.variable)
        if variation.first_only:
            chosen = [index == chosen.index(True) for index in range(len(chosen))]
        flags, change = iter(chosen), variation.change
        return tree_map_only(Tensor, lambda t: change(t) if next(flags, False) else t, inputs)

    def _run_exactly(
        self, inputs: list[Any], outputs: list[Tensor], adjust: Callable[[Tensor], Tensor] | None
    ) -> list[Tensor | None]:
        """All None where the reference does not run in float64, or that does not fit."""

        def widen(tensor: Tensor) -> Tensor:
            if not tensor.is_floating_point():
                return tensor.clone() if self.terms.changed else tensor
            wide = tensor.to(torch.float64, copy=True)
            return adjust(wide) if adjust else wide

        if self._twin is not None:
            try:
                with _default_dtype(torch.float64):
                    exact = self._results(self._twin, tree_map_only(Tensor, widen, inputs))
                if [each.shape for each in exact] == [each.shape for each in outputs]:
                    return list(exact)
            except self._excused:
                self._twin = None
        return [None] * len(outputs)

    def _allow_for_cancellation(
        self,
        inputs: list[Any],
        outputs: list[Tensor],
        exact: list[Tensor | None],
        expected: list[Expected],
    ) -> list[Expected]:
        """Also allow a small output as much as it moves when its inputs are off by the floor."""
        small = [
            index
            for index, output in enumerate(outputs)
            if output.is_floating_point() and 0 < output.numel() < _FEW_ELEMENTS
        ]
        if not small:
            return expected
        floor = min(tolerance.FLOORS[self._precision(outputs[index])] for index in small)

        def nudge(tensor: Tensor) -> Tensor:
            return tensor.mul_(torch.empty_like(tensor).uniform_(1 - floor / 2, 1 + floor / 2))

        for _ in range(_NUDGES):
            nudged = self._run_exactly(inputs, outputs, nudge)
            for index in small:
                before, after, old = exact[index], nudged[index], expected[index]
                if before is not None and after is not None:
                    moved = (after - before).abs().nan_to_num(0, 0).to(old.allowed.dtype)
                    # More than this is a jump, not rounding.
                    moved = moved.clamp(max=0.05 * max(old.scale, self._usual_scale(index)))
                    allowed = torch.maximum(old.allowed, moved)
                    expected[index] = dataclasses.replace(old, allowed=allowed)
        return expected

    def _usual_scale(self, index: int) -> float:
        return self.terms.usual_scales[index] if self.terms.usual_scales else 0.0

    def _precision(self, output: Tensor) -> str:
        """The coarsest type that the reference computes in."""
        used = {str(dtype).removeprefix("torch.") for dtype in self.terms.profile.dtypes}
        used.add(str(output.dtype).removeprefix("torch.").replace("complex64", "float32"))
        if self.terms.tf32:
            used.add("tf32")
        coarsest_first = ("bfloat16", "float16", "tf32", "float32")
        return next((name for name in coarsest_first if name in used), "float64")


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
