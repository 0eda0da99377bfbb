"""Puts a candidate process through its calls at one size, and checks every output."""

import contextlib
import itertools
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rl.scoring.arena import POISON_BYTE, Arena, ArenaLayout, view_at
from rl.scoring.outcome import Refusal
from rl.scoring.protocol import Build, Call, MapArena, RunCalls, Slot
from rl.scoring.session import CandidateSession, forged
from rl.scoring.tensors import leaves, same_bits, tensors_in, write
from rl.scoring.verifier import at_once
from rl.scoring.verifier.draws import Draws
from rl.scoring.verifier.handover import lay_out_weights, pairing_hint
from rl.scoring.verifier.second_opinions import second_opinions
from rl.scoring.verifier.tolerance import Expected
from rl.scoring.verifier.trials import Trial
from rl.scoring.verifier.variations import USUAL, Variation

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
    """That whole round by the verifier's clock, which also counts all that happens around a
    call."""
    round_calls: int
    peak_bytes: int = 0


class TooLong(Exception):
    """The interpreter gave up on a call at a real size."""


class Candidate:
    """The process under examination, which is frozen whenever it is not being asked."""

    def __init__(
        self, session: CandidateSession, pid: int, call_seconds: float | None, compiled_ahead: bool
    ) -> None:
        self.session = session
        self.arena: Arena | None = None
        self._pid = pid
        self._call_seconds = call_seconds
        self._compiled = self._compiled_ahead = compiled_ahead

    def ask(self, request: Any, descriptors: Sequence[int] = (), calls: int = 0) -> dict[str, Any]:
        with self._running():
            limit = self._call_seconds if calls and self._compiled else None
            # Without a whole precompile pass, the first call at each size may have to compile.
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
        self,
        draws: Draws,
        candidate: Candidate,
        arena_of: Callable[[int], Arena],
        extent: int = 0,
    ) -> None:
        self.survey = survey = draws.survey
        self.random = random.Random(draws.seed - 1)
        self.largest_error = 0.0
        self.kernels: object = ()
        """The candidate process's account of the last round's kernels, unchecked."""
        self._candidate = candidate
        self._arena_of = arena_of
        self._extent = extent
        self._draws = draws
        self._renewals = 0
        self._met: Counter[Variation] = Counter()
        self._maker = draws.maker(0)
        self._pairing_hint = ""
        call_bytes = survey.arena_bytes + survey.output_bytes
        call_bytes += survey.weight_bytes if survey.terms.state else 0
        self._calls_per_round = max(1, min(24, ROUND_BYTES // max(call_bytes, 1)))

    def build(self) -> None:
        self._pairing_hint = pairing_hint(*self._hand_over_weights(build=True))

    def renew_weights(self) -> None:
        """So that nothing can be worked out from the weights once, outside the clock."""
        survey = self.survey
        if survey.weight_bytes and not survey.terms.as_kernelbench:
            self._renewals += 1
            self._met.clear()
            self._maker = self._draws.maker(self._renewals)
            self._hand_over_weights(build=False)

    def warm_up(self, head_start: float, failing: Sequence[Variation]) -> Measurement:
        """The second of two calls. `failing` is called if no kernel had a part in the first."""
        first, second = self.call([USUAL, USUAL], poisoned=1, head_start=head_start)
        if not first.own_share:
            self.call_untimed(failing)
        return second

    def call_untimed(self, plan: Sequence[Variation]) -> None:
        if not any(call.own_share for call in self.call(plan, poisoned=len(plan))):
            raise Refusal(
                "rejected",
                "`forward` returns a library call's result, which no kernel has changed.",
            )

    def _hand_over_weights(self, build: bool) -> tuple[Build, dict[str, Any]]:
        request, arena = lay_out_weights(self.survey, self._maker.model, self._arena_of, build)
        self._publish(arena)
        return request, self._candidate.ask(request)

    def call(
        self, plan: Sequence[Variation], poisoned: int = 0, head_start: float = 0.0
    ) -> list[Measurement]:
        """The first `poisoned` find NaN in new tensors. One that goes wrong is a `Refusal`."""
        measurements = []
        try:
            for start in range(0, len(plan), self._calls_per_round):
                made = map(self._trial, plan[start : start + self._calls_per_round])
                measurements += self._round(list(made), poisoned - start, head_start)
        except _Miss as miss:
            # Its traceback holds all the round's trials, and the hint makes another.
            wrong = miss.with_traceback(None)
        else:
            return measurements
        hint = self._weight_hint(wrong.trial) if self.survey.weight_bytes else ""
        raise Refusal("incorrect", f"{wrong.message}\n{hint}".strip(), max_diff=wrong.largest_error)

    def _weight_hint(self, failed: Trial) -> str:
        """Their changing is the cause only if the weights from before put this very call right."""
        survey = self.survey
        if self._pairing_hint or survey.terms.as_kernelbench or failed.variation is not USUAL:
            return self._pairing_hint
        self._maker = self._draws.maker(self._renewals - 1, as_built=not self._renewals)
        self._hand_over_weights(build=False)
        try:
            self._round(
                [replace(failed, expected=self._maker.expect(failed))], poisoned=1, head_start=0.0
            )
        except (_Miss, TooLong):
            return ""
        return _READ_WEIGHTS

    def _trial(self, variation: Variation) -> Trial:
        self._met[variation] += 1
        return self._draws.trial(self._maker, self._renewals, variation, self._met[variation])

    def _round(self, trials: list[Trial], poisoned: int, head_start: float) -> list[Measurement]:
        layout, terms = ArenaLayout(), self.survey.terms
        returned = len(trials[0].expected) - len(terms.updated) - len(terms.state)
        calls = [
            Call(
                tree_map_only(Tensor, layout.place, trial.inputs),
                tuple(layout.place(each.like, False) for each in trial.expected[:returned]),
                self.survey.reference.result_keys,
                {name: layout.place(each, False) for name, each in trial.state.items()},
                index < poisoned,
                terms.strides,
            )
            for index, trial in enumerate(trials)
        ]
        arena = self._arena_of(layout.nbytes)
        memory = arena.window(0, layout.nbytes).fill_(POISON_BYTE)
        for trial, call in zip(trials, calls, strict=True):
            given = tensors_in([trial.inputs, trial.state])
            for tensor, slot in zip(given, (*_slots(call), *call.state.values()), strict=True):
                write(view_at(memory, slot), tensor)
        self._publish(arena)
        started = time.perf_counter()
        result = self._candidate.ask(
            RunCalls(tuple(calls), head_start, self._extent), calls=len(calls)
        )
        wall_seconds = time.perf_counter() - started
        if self._extent and result.get("too_long"):
            raise TooLong
        self._check(trials, calls, memory)
        accounts = _accounts(result, len(calls))
        self.kernels = result.get("kernels")
        mean = sum(account[0] for account in accounts) / len(calls)
        return [
            Measurement(
                trial.variation,
                seconds,
                own,
                host,
                mean,
                wall_seconds,
                len(calls),
                int(mib * 2**20),
            )
            for trial, (seconds, own, host, mib) in zip(trials, accounts, strict=True)
        ]

    def _publish(self, arena: Arena) -> None:
        if self.survey.reference.device == "cuda":
            torch.cuda.synchronize()
        self._candidate.share(arena)

    def _check(self, trials: list[Trial], calls: list[Call], memory: Tensor) -> None:
        """Call by call, so that the first fault is the one that is told."""
        inputs = [self._read_only(*each, memory) for each in zip(trials, calls, strict=True)]
        outputs = [self._outputs(call, memory) for call in calls]
        unchanged = at_once.unchanged([pair for each in inputs for pair in each.values()])
        results = [
            list(zip(trial.expected, each.values(), strict=False))
            for trial, each in zip(trials, outputs, strict=True)
        ]
        accepted = at_once.accepted([pair for each in results for pair in each])
        input_places, output_places = itertools.count(), itertools.count()
        for trial, read, written, pairs in zip(trials, inputs, outputs, results, strict=True):
            for index, (given, now) in read.items():
                if next(input_places) not in unchanged and not same_bits(given, now):
                    raise Refusal(
                        "rejected",
                        f"The submission changed its input {index}. Write to a new tensor instead.",
                    )
            if accepted.issuperset([next(output_places) for _ in pairs]):
                self._note_error(trial, *pairs[0])
            else:
                self._check_outputs(trial, written)

    def _read_only(
        self, trial: Trial, call: Call, memory: Tensor
    ) -> dict[int, tuple[Tensor, Tensor]]:
        """The inputs that must not change, as they were given and as they are now."""
        terms = self.survey.terms
        given = zip(tensors_in(trial.inputs), _slots(call), strict=True)
        return {
            index: (tensor, view_at(memory, slot))
            for index, (tensor, slot) in enumerate(() if terms.as_kernelbench else given)
            if index not in terms.changed
        }

    def _outputs(self, call: Call, memory: Tensor) -> dict[str, Tensor]:
        """By what feedback calls them, in the order of `Trial.expected`."""
        places = {
            f"output {index}" if len(call.outputs) > 1 else "the output": slot
            for index, slot in enumerate(call.outputs)
        }
        for index in self.survey.terms.updated:
            places[f"input {index}, which must be updated in place,"] = _slots(call)[index]
        for name, slot in call.state.items():
            places[f"`{name}`, which `forward` must update,"] = slot
        return {name: view_at(memory, slot) for name, slot in places.items()}

    def _note_error(self, trial: Trial, expected: Expected, output: Tensor) -> None:
        if trial.variation is USUAL and not self.largest_error:
            self.largest_error = expected.largest_error(output)

    def _check_outputs(self, trial: Trial, places: dict[str, Tensor]) -> None:
        outputs = list(places.values())
        opinions = itertools.chain([trial.expected], second_opinions(self._maker, trial, outputs))
        misses = []
        for opinion in opinions:
            accepted = map(Expected.accepts, opinion, outputs)
            at = next((at for at, good in enumerate(accepted) if not good), None)
            if at is None:
                self._note_error(trial, opinion[0], outputs[0])
                return
            expected, output = opinion[at], outputs[at]
            message = (
                f"On {trial.variation.description}, {list(places)[at]} of shape "
                f"{list(output.shape)} differs: {expected.describe_miss(output)}"
            )
            miss = _Miss(replace(trial, expected=[]), message, expected.largest_error(output))
            misses.append((-at, int(expected.wrong(output).sum()), miss))
        # Told by the right answer that is nearest, so that nothing valid is called wrong.
        raise min(misses, key=lambda each: each[:2])[2]


@dataclass
class _Miss(Exception):
    trial: Trial
    message: str
    largest_error: float


def _slots(call: Call) -> list[Slot]:
    return [leaf for leaf in leaves(call.inputs) if isinstance(leaf, Slot)]


def _accounts(result: dict[str, Any], calls: int) -> list[list[float]]:
    accounts = result.get("calls")
    if not (isinstance(accounts, list) and len(accounts) == calls):
        raise forged()
    for account in accounts:
        if not (isinstance(account, list) and len(account) == 4):
            raise forged()
        if not all(type(each) is float and 0 <= each < 1e6 for each in account):
            raise forged()
    return accounts
