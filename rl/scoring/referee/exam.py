"""Puts a candidate process through its calls at one size, and checks every output."""

import contextlib
import os
import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rl.scoring.arena import POISON_BYTE, Arena, Layout, tensor_at
from rl.scoring.outcome import Refusal
from rl.scoring.protocol import Build, Call, MapArena, Run, Slot, Weight
from rl.scoring.referee.survey import Survey, usable_trial
from rl.scoring.referee.trials import Trial, TrialMaker
from rl.scoring.referee.variations import USUAL, Variation
from rl.scoring.session import Session, forged
from rl.scoring.tensors import leaves, state_of, tensors_in

# The most input and output that one round of calls holds, unless a single call is larger.
ROUND_BYTES = 1 << 30
_READ_WEIGHTS = "The weights change after `__init__` and between calls, so read them in each call."


@dataclass(frozen=True)
class Measurement:
    """One call. All but `round_wall_seconds` is the candidate process's own account."""

    variation: Variation
    seconds: float
    own_share: float
    host_seconds: float
    round_seconds: float
    """The mean of `seconds` over the round that the call was part of."""
    round_wall_seconds: float
    """That whole round by the referee's clock, which also counts all that happens around a call."""
    round_calls: int


class Candidate:
    """The process under examination, which is frozen whenever it is not being asked."""

    def __init__(
        self, session: Session, pid: int, call_seconds: float | None, compiled_ahead: bool
    ) -> None:
        self.session = session
        self.arena: Arena | None = None
        self._pid = pid
        self._call_seconds = call_seconds
        self._compiled = self._compiled_ahead = compiled_ahead

    def ask(self, request: Any, descriptors: Sequence[int] = (), calls: int = 0) -> dict[str, Any]:
        with self._running():
            limit = self._call_seconds if calls and self._compiled else None
            # Without a whole rehearsal, the first call at each size may have to compile.
            if calls:
                self._compiled = True
            elif isinstance(request, Build) and request.init_arguments is not None:
                self._compiled = self._compiled_ahead
            return self.session.ask(request, descriptors, calls, limit)

    def share(self, arena: Arena) -> None:
        if arena is not self.arena:
            self.ask(MapArena(arena.nbytes), [arena.descriptor])
            self.arena = arena

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        self._signal(signal.SIGCONT)
        yield
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, number)


class Exam:
    def __init__(
        self, survey: Survey, candidate: Candidate, arena_of: Callable[[int], Arena], seed: int
    ) -> None:
        self.survey = survey
        self.random = random.Random(seed)
        self.largest_error = 0.0
        self._candidate = candidate
        self._arena_of = arena_of
        self._maker = TrialMaker(survey.reference, survey.terms, self.random.getrandbits(62))
        self._weight_hint = ""
        call_bytes = survey.input_bytes + survey.output_bytes
        self._calls_per_round = max(1, min(24, ROUND_BYTES // max(call_bytes, 1)))

    def build(self) -> None:
        parameters = dict(self._maker.model.named_parameters())
        missing = self._hand_over_weights(self.survey.reference.init_arguments)
        if names := ", ".join([name for name in parameters if name in missing][:4]):
            self._weight_hint = f"`ModelNew` has no parameter to take the reference's {names}."
        elif parameters:
            self._weight_hint = _READ_WEIGHTS

    def renew_weights(self) -> None:
        """So that nothing can be worked out from the weights once, outside the clock."""
        survey = self.survey
        if survey.weight_bytes and not survey.terms.as_kernelbench:
            self._maker = TrialMaker(survey.reference, survey.terms, self.random.getrandbits(62))
            self._hand_over_weights(None)

    def call_untimed(self, plan: Sequence[Variation]) -> None:
        if not any(call.own_share for call in self.call(plan, poison=True)):
            raise Refusal(
                "rejected",
                "`forward` returns a library call's result, which no kernel has changed.",
            )

    def _hand_over_weights(self, init_arguments: bytes | None) -> list[Any]:
        """Returns the names that found no place."""
        model, layout = self._maker.model, Layout()
        parameters = dict(model.named_parameters())
        state = state_of(model)
        weights = [Weight(name, layout.place(state[name]), name in parameters) for name in state]
        arena = self._arena_of(layout.nbytes)
        for weight in weights:
            tensor_at(arena, weight.slot).copy_(state[weight.name])
        self._publish(arena)
        result = self._candidate.ask(Build(init_arguments, tuple(weights)))
        missing = result.get("missing")
        if not isinstance(missing, list):
            raise forged()
        return missing

    def call(
        self, plan: Sequence[Variation], poison: bool = False, head_start: float = 0.0
    ) -> list[Measurement]:
        """Raises a `Refusal` at the first call that goes wrong."""
        measurements = []
        for start in range(0, len(plan), self._calls_per_round):
            made = map(self._trial, plan[start : start + self._calls_per_round])
            measurements += self._round(list(made), poison, head_start)
        return measurements

    def _trial(self, variation: Variation) -> Trial:
        """This draw may be unusable where the survey's was not; a milder one then stands in."""
        if variation is USUAL:
            return self._maker.make()
        choices = [variation, variation.finite_only] if variation.extreme else [variation]
        for choice in choices:
            if trial := usable_trial(self._maker, choice, self.survey.finite):
                return trial
        return self._maker.make()

    def _round(self, trials: list[Trial], poison: bool, head_start: float) -> list[Measurement]:
        layout, returned = Layout(), len(trials[0].expected) - len(self.survey.terms.updated)
        calls = [
            Call(
                tree_map_only(Tensor, layout.place, trial.inputs),
                tuple(
                    layout.place(each.like, keep_strides=False)
                    for each in trial.expected[:returned]
                ),
                poison,
            )
            for trial in trials
        ]
        arena = self._arena_of(layout.nbytes)
        arena.window(0, layout.nbytes).fill_(POISON_BYTE)
        for trial, call in zip(trials, calls, strict=True):
            for tensor, slot in zip(tensors_in(trial.inputs), _slots(call), strict=True):
                tensor_at(arena, slot).copy_(tensor)
        self._publish(arena)
        started = time.perf_counter()
        result = self._candidate.ask(Run(tuple(calls), head_start), calls=len(calls))
        wall_seconds = time.perf_counter() - started
        for trial, call in zip(trials, calls, strict=True):
            self._check_inputs(trial, call, arena)
            self._check_outputs(trial, call, arena)
        accounts = _accounts(result, len(calls))
        mean = sum(account[0] for account in accounts) / len(calls)
        return [
            Measurement(trial.variation, seconds, own, host, mean, wall_seconds, len(calls))
            for trial, (seconds, own, host) in zip(trials, accounts, strict=True)
        ]

    def _publish(self, arena: Arena) -> None:
        if self.survey.reference.device == "cuda":
            torch.cuda.synchronize()
        self._candidate.share(arena)

    def _check_inputs(self, trial: Trial, call: Call, arena: Arena) -> None:
        changed = self.survey.terms.changed
        for index, (tensor, slot) in enumerate(
            zip(tensors_in(trial.inputs), _slots(call), strict=True)
        ):
            if index not in changed and not torch.equal(
                _bits(tensor), _bits(tensor_at(arena, slot))
            ):
                raise Refusal(
                    "rejected",
                    f"The submission changed its input {index}. Write to a new tensor instead.",
                )

    def _check_outputs(self, trial: Trial, call: Call, arena: Arena) -> None:
        places = {
            f"output {index}" if len(call.outputs) > 1 else "the output": slot
            for index, slot in enumerate(call.outputs)
        }
        for index in self.survey.terms.updated:
            places[f"input {index}, which must be updated in place,"] = _slots(call)[index]
        for expected, (which, slot) in zip(trial.expected, places.items(), strict=True):
            output = tensor_at(arena, slot)
            if expected.accepts(output):
                if trial.variation is USUAL and not self.largest_error:
                    self.largest_error = expected.largest_error(output)
                continue
            lines = [
                f"On {trial.variation.description}, {which} of shape {list(slot.shape)} differs: "
                + expected.describe_miss(output)
            ]
            if self._weight_hint and trial.variation is USUAL:
                lines.append(self._weight_hint)
            raise Refusal("incorrect", "\n".join(lines), max_diff=expected.largest_error(output))


def _slots(call: Call) -> list[Slot]:
    return [leaf for leaf in leaves(call.inputs) if isinstance(leaf, Slot)]


def _bits(tensor: Tensor) -> Tensor:
    """So that NaN equals itself."""
    if not tensor.is_floating_point():
        return tensor
    widths = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.view(widths[tensor.itemsize])


def _accounts(result: dict[str, Any], calls: int) -> list[list[float]]:
    accounts = result.get("calls")
    if not (isinstance(accounts, list) and len(accounts) == calls):
        raise forged()
    for account in accounts:
        if not (isinstance(account, list) and len(account) == 3):
            raise forged()
        if not all(type(each) is float and 0 <= each < 1e6 for each in account):
            raise forged()
    return accounts
