"""Makes the inputs of one call, and what its outputs must be."""

import contextlib
import dataclasses
import random
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from rl.errors import ProblemError
from rl.scoring.conditions import BUILD_SEED
from rl.scoring.tensors import laid_out_as, restore, state_of, tensors_in
from rl.scoring.verifier import tolerance
from rl.scoring.verifier.drift import Steady
from rl.scoring.verifier.profile import Profile, TruncatingToTf32
from rl.scoring.verifier.reference import Reference, in_float64
from rl.scoring.verifier.tolerance import Expected
from rl.scoring.verifier.variations import USUAL, Variation

# A sum can cancel to nearly nothing, and a few elements give no scale to judge it by.
_FEW_ELEMENTS = 256
_NUDGES = 4
_MAX_UNDECIDED = 1e-3
_Mode = AbstractContextManager[Any]
_UNSTEERED = contextlib.nullcontext()


@dataclass(frozen=True)
class Terms:
    """What holds for every trial of a problem at one size."""

    profile: Profile
    variable: tuple[bool, ...]
    """For each input tensor, whether variations apply: not to integers, labels or masks."""
    changed: tuple[int, ...]
    """The input tensors that the reference changes."""
    state: tuple[str, ...]
    """The weights and buffers that it changes."""
    tf32: bool
    as_kernelbench: bool
    in_float64: bool
    """Whether the reference runs, and fits, in float64."""
    usual_scales: tuple[float, ...] = ()
    strides: dict[int, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    """Of the outputs whose layout the reference asks for."""
    unchecked_state: bool = False
    """By KernelBench's rules each model carries its own state on, so no call can be left out."""

    @property
    def updated(self) -> tuple[int, ...]:
        """These inputs, and then the state, are expected like outputs, after the outputs."""
        return () if self.as_kernelbench else self.changed


@dataclass(frozen=True)
class Trial:
    variation: Variation
    inputs: list[Any]
    state: dict[str, Tensor]
    """Before the call."""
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
        self,
        reference: Reference,
        terms: Terms,
        seed: int,
        surveying: bool = False,
        as_built: bool = False,
    ) -> None:
        """A survey finds out whether float64 fits. An exam must not change its mind.

        `as_built` takes the weights that a submission has before any are copied in.
        """
        self._excused = Exception if surveying else ProblemError
        self._reference = reference
        self.terms = terms
        self._seeds = random.Random(seed)
        if as_built or terms.as_kernelbench:
            self.model = reference.build(BUILD_SEED, False, on_host=terms.as_kernelbench)
        else:
            self.model = reference.build(self._seeds.getrandbits(62))
        self._twin = None
        if terms.in_float64:
            with contextlib.suppress(self._excused):
                self._twin = in_float64(self.model)
        self._state = self._present_state()
        self._homes = {
            model: state_of(model) for model in (self.model, self._twin) if model is not None
        }

    @property
    def has_twin(self) -> bool:
        return self._twin is not None

    def make(self, variation: Variation = USUAL) -> Trial:
        inputs = self._vary(self._reference.inputs(self._seeds.getrandbits(62)), variation)
        trial = Trial(variation, inputs, self._state, [])
        trial.expected.extend(self.expect(trial))
        # The next call goes on from this one. Extreme inputs would leave nothing to go on from.
        if variation is USUAL:
            self._state = self._present_state()
        return trial

    def _present_state(self) -> dict[str, Tensor]:
        now = state_of(self.model) if self.terms.state else {}
        return {name: now[name].clone() for name in self.terms.state}

    def run(self, trial: Trial, mode: _Mode = _UNSTEERED, truncating: bool = True) -> list[Tensor]:
        inputs = trial.inputs
        if self.terms.changed:
            inputs = tree_map_only(Tensor, lambda each: laid_out_as(each, each, copy=True), inputs)
        with TruncatingToTf32() if self.terms.tf32 and truncating else _UNSTEERED:
            return self._results(self.model, inputs, trial.state, mode)

    def run_exactly(
        self,
        trial: Trial,
        mode: _Mode = _UNSTEERED,
        adjust: Callable[[Tensor], Tensor] = lambda tensor: tensor,
    ) -> list[Tensor]:
        """Empty where the reference does not run in float64, or that does not fit."""

        def widen(tensor: Tensor) -> Tensor:
            if not tensor.is_floating_point():
                return tensor.clone() if self.terms.changed else tensor
            return laid_out_as(tensor, adjust(tensor.to(torch.float64, copy=True)))

        if self._twin is not None:
            try:
                with _in_float64(self._reference.problem.source):
                    inputs = tree_map_only(Tensor, widen, trial.inputs)
                    return self._results(self._twin, inputs, trial.state, mode)
            except self._excused:
                self._twin = None
        return []

    def _results(
        self, model: nn.Module, inputs: list[Any], state: dict[str, Tensor], mode: _Mode
    ) -> list[Tensor]:
        restore(model, [(name, self._homes[model][name], each) for name, each in state.items()])
        with mode:
            outputs = self._reference.run(model, inputs)
        outputs += [tensors_in(inputs)[index] for index in self.terms.updated]
        if not state:
            return outputs
        # Any of them may be a buffer, which the next run overwrites.
        return [each.clone() for each in (*outputs, *map(state_of(model).__getitem__, state))]

    def expect(
        self, trial: Trial, mode: Callable[[], _Mode] = lambda: _UNSTEERED
    ) -> list[Expected]:
        variation, outputs = trial.variation, self.run(trial, mode())
        if self.terms.as_kernelbench:
            return [tolerance.expect_as_kernelbench(output) for output in outputs]
        compared = variation.extreme or not variation.any_finite
        exact = _beside(outputs, self.run_exactly(trial, mode()) if compared else [])
        if variation.any_finite:
            return list(map(tolerance.expect_finite, outputs, exact, map(self._precision, outputs)))
        if variation.exact:
            return list(map(tolerance.expect_exactly, outputs, exact))
        if self.terms.tf32 and self._twin is None:
            # Around its own truncated result there would be no room for a product that rounds.
            with _without_tf32():
                exact = _beside(outputs, self.run(trial, mode(), truncating=False))
        scales = self.terms.usual_scales or [0.0] * len(outputs)
        expected = [
            tolerance.expect(own, truth, self._precision(own), variation.slack, scale)
            for own, truth, scale in zip(outputs, exact, scales, strict=True)
        ]
        return self._allow_for_cancellation(trial, outputs, exact, expected)

    def _vary(self, inputs: list[Any], variation: Variation) -> list[Any]:
        if variation.change is None:
            return inputs
        chosen = list(self.terms.variable)
        if variation.first_only:
            chosen = [index == chosen.index(True) for index in range(len(chosen))]
        if variation.places is not None:
            chosen = [each and index in variation.places for index, each in enumerate(chosen)]
        flags, change = iter(chosen), variation.change
        return tree_map_only(
            Tensor, lambda t: laid_out_as(t, change(t)) if next(flags, False) else t, inputs
        )

    def _allow_for_cancellation(
        self,
        trial: Trial,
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
            nudged = _beside(outputs, self.run_exactly(trial, adjust=nudge))
            for index in small:
                before, after, old = exact[index], nudged[index], expected[index]
                if before is not None and after is not None:
                    moved = (after - before).abs().nan_to_num(0, 0).to(old.allowed.dtype)
                    # More than this is a jump, not rounding.
                    moved = moved.clamp(max=0.05 * max(old.scale, self._usual_scale(index)))
                    allowed = torch.maximum(old.bounds(), moved)
                    drift = (
                        old.drift.widened(moved / _NUDGES)
                        if isinstance(old.drift, Steady)
                        else None
                    )
                    expected[index] = dataclasses.replace(
                        old, allowed=allowed, relative=0, drift=drift
                    )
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


def _beside(outputs: list[Tensor], exact: list[Tensor]) -> list[Tensor | None]:
    fits = [each.shape for each in exact] == [each.shape for each in outputs]
    return list(exact) if fits else [None] * len(outputs)


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = False
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before


@contextlib.contextmanager
def _in_float64(source: str) -> Iterator[None]:
    cudnn = torch.backends.cudnn
    before = torch.get_default_dtype(), cudnn.enabled
    torch.set_default_dtype(torch.float64)
    # In float64, cuDNN takes up to ten times as long for these as PyTorch's own products do.
    cudnn.enabled = cudnn.enabled and not re.search("conv_?transpose", source, re.IGNORECASE)
    try:
        yield
    finally:
        torch.set_default_dtype(before[0])
        cudnn.enabled = before[1]
