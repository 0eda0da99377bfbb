"""A verifier's life: one request after another, with what it learnt of each problem kept."""

import contextlib
import functools
import operator
import os
import random
import select
import signal
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch

from rl.errors import ProblemError
from rl.problem import Problem, Sizes
from rl.sandbox.channel import Channel
from rl.sandbox.children import Fault
from rl.scoring.conditions import set_matmul_precision
from rl.scoring.gpu.stopwatch import CALLS_PER_SAMPLE, Stopwatch
from rl.scoring.outcome import CrowdedOut, Duration, Outcome, Refusal, ShapeTiming
from rl.scoring.protocol import Device, Load, Rules
from rl.scoring.requests import NO_MEMORY, Brief, CompileAhead, Examine, Start, Study
from rl.scoring.session import CandidateGone, CandidateSession
from rl.scoring.verifier import scaling
from rl.scoring.verifier.baseline import rival_of, time_baseline, time_fixed_work, time_on_gpu
from rl.scoring.verifier.baseline_cache import BaselineCache
from rl.scoring.verifier.draws import Draws
from rl.scoring.verifier.exam import Candidate, Exam, TooLong
from rl.scoring.verifier.extents import Extent, study_extents
from rl.scoring.verifier.holdings import Holdings
from rl.scoring.verifier.pace import Pace, host_slowness
from rl.scoring.verifier.reference import Reference
from rl.scoring.verifier.survey import Survey, survey
from rl.scoring.verifier.timing import MOST_SAMPLES, Leader, examine_and_time, kernels_in
from rl.scoring.verifier.variations import USUAL

_PROBLEMS_KEPT = 2048
_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class _Shape:
    survey: Survey
    baseline: Callable[[float], dict[str, Duration]]
    """Timed when a submission first needs it at that pace of the GPU."""
    leader: Leader = field(default_factory=Leader)

    @property
    def name(self) -> str:
        return scaling.describe(self.survey.reference.sizes) or "as written"


@dataclass(frozen=True)
class _Studied:
    brief: Brief
    shapes: list[_Shape]
    extents: Callable[[], list[Extent]]
    """Studied when a submission is first right at the CPU's sizes."""


def serve_as_verifier(channel: Channel, device_type: str) -> None:
    start = channel.receive()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    os.environ.update({name: start.environment[name] for name in _inherited(start.environment)})
    held = Holdings(device_type == "cuda", start.shares_gpu)
    verifier = Verifier(start, device_type, held)
    while True:
        # The rest of a group may never come, having failed to compile.
        if held.groups and not select.select([channel], [], [], _PATIENCE_SECONDS)[0]:
            held.tidy_up(frozenset())
        request = channel.receive()
        answer: object = None
        try:
            held.begin_turn()
            if isinstance(request, Study):
                answer = verifier.study(request.problem).brief
                held.tidy_up(held.groups)
            elif isinstance(request, CompileAhead):
                verifier.compile_ahead(request)
            else:
                answer = verifier.examine(request, Channel(channel.descriptors.pop()))
        except (ProblemError, Fault) as error:
            answer = error
        except Exception:
            answer = Fault("".join(traceback.format_exc().splitlines(keepends=True)[-6:]).strip())
        channel.send(answer)


def _inherited(environment: dict[str, str]) -> list[str]:
    return [
        name
        for name in environment
        if name == "HOME" or not (name in os.environ or name.startswith(("TRITON", "PYTORCH")))
    ]


class _Overdue(BaseException):
    """Not an `Exception`, which much of a study catches and carries on from."""


@contextlib.contextmanager
def _time_limit(problem: Problem, seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise _Overdue

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except _Overdue:
        raise ProblemError(
            f"{problem.origin}: the reference takes over {seconds:g} s to check "
            "(scorer.reference_timeout)."
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _examine_untimed(exam: Exam) -> None:
    exam.call([USUAL], poisoned=1)
    exam.renew_weights()
    # Two, so that one goes on from the state that the other has left.
    again = [USUAL] * (bool(exam.survey.weight_bytes) + bool(exam.survey.terms.state))
    exam.call_untimed([*again, *(exam.survey.variations or [USUAL, USUAL])])


class Verifier:
    def __init__(self, start: Start, device_type: str, held: Holdings) -> None:
        self._start = start
        self._held = held
        self._device_type = device_type
        self._as_kernelbench = start.config.checks == "kernelbench"
        self._stopwatch = Stopwatch() if device_type == "cuda" else None
        self._device = self._stopwatch.device if self._stopwatch else Device()
        self._pace = Pace(
            lambda: time_fixed_work(self._stopwatch) if self._stopwatch else 0.0,
            lambda: bool(self._stopwatch and self._stopwatch.crowded()),
        )
        self._kept = BaselineCache(self._device, start.config.checks)
        self._studied: dict[str, _Studied] = {}

    def study(self, problem: Problem) -> _Studied:
        set_matmul_precision(self._rules(problem))
        key = repr(problem)
        if key not in self._studied:
            self._held.forget_trials()  # What fits must not depend on them.
            with _time_limit(problem, self._start.config.reference_timeout):
                found = self._study_at_best_size(problem)
            if found.brief.short_of_memory:
                return found
            self._studied[key] = found
        self._studied[key] = self._studied.pop(key)
        if len(self._studied) > _PROBLEMS_KEPT:
            # The one that was used longest ago.
            del self._studied[next(iter(self._studied))]
        return self._studied[key]

    def compile_ahead(self, request: CompileAhead) -> None:
        from rl.scoring.gpu.turns import holding_gpu, in_turns  # It loads the compiler.

        set_matmul_precision(self._rules(request.problem))
        compiled = holding_gpu()(time_baseline)
        for sizes in request.problem.shapes:
            rival = rival_of(Reference(request.problem, sizes, self._device_type))
            for name in set(self._start.baselines) - {"eager"}:
                if not self._kept.file(rival.problem, rival.sizes, name).exists():
                    in_turns(request.lock, 1, compiled, rival, name, operator.call)

    def examine(self, request: Examine, channel: Channel) -> Outcome | CandidateGone:
        held = self._held
        held.tidy_up(request.awaited | {request.seed})
        answer = self._answer(request, channel)
        if isinstance(answer, Outcome) and answer.crowded_out:
            held.keep_within(0)
        elif isinstance(answer, Outcome) and answer.status in ("correct", "incorrect"):
            answer = replace(answer, settled=not held.others_may_run_short())
        held.tidy_up(request.awaited)
        return answer

    def _answer(self, request: Examine, channel: Channel) -> Outcome | CandidateGone:
        session = CandidateSession(channel, request.seconds, self._start.config.build_timeout)
        try:
            studied = self.study(request.problem)
            brief = studied.brief
            if reason := brief.too_large or "; ".join(brief.unfit):
                raise Fault(f"{request.problem.id} was fit to be judged, but now {reason}.")
            call_seconds = self._start.config.kernel_timeout if self._stopwatch else None
            candidate = Candidate(session, request.pid, call_seconds, request.compiled_ahead)
            return self._examine(request, candidate, studied)
        except Refusal as refusal:
            found = refusal.status, refusal.message, session.launched
            return Outcome(*found, (), refusal.details, isinstance(refusal, CrowdedOut))
        except CandidateGone as gone:
            return gone
        finally:
            channel.close()

    def _examine(self, request: Examine, candidate: Candidate, studied: _Studied) -> Outcome:
        rules, shapes = studied.brief.rules, studied.shapes
        seeds = random.Random(request.seed)
        timings: list[ShapeTiming] = []
        largest_error = 0.0
        self._held.wipe_arena()
        candidate.ask(Load(request.code, rules))
        for shape in shapes:
            try:
                draws = self._held.draws_for(request, shape.survey, seeds.getrandbits(62))
                exam = Exam(draws, candidate, self._held.arena_of)
                exam.build()
                if self._stopwatch and self._start.timed:
                    timing = functools.partial(self._time, exam, shape, rules)
                    timings.append(self._pace.at_one_pace(timing))
                else:
                    _examine_untimed(exam)
                    if self._stopwatch:  # A race may show in only one of a timed exam's calls.
                        exam.call([USUAL] * MOST_SAMPLES * CALLS_PER_SAMPLE)
            except Refusal as refusal:
                if len(shapes) > 1 and refusal.status in ("incorrect", "runtime_error"):
                    refusal.message += f"\nThe sizes were {shape.name}."
                raise
            except torch.OutOfMemoryError:
                if self._held.taken_by_the_candidate():
                    message = "The submission took nearly all of the GPU's memory."
                    raise Refusal("runtime_error", message) from None
                raise
            largest_error = max(largest_error, exam.largest_error)
        details: dict[str, object] = {"max_diff": largest_error}
        details["verified_calls"] = [list(each.signature) for each in studied.brief.sketches]
        if untried := self._try_extents(studied.extents(), candidate, seeds):
            details["untried_sizes"] = untried
        return Outcome("correct", "", True, tuple(timings), details)

    def _try_extents(
        self, extents: list[Extent], candidate: Candidate, seeds: random.Random
    ) -> list[str]:
        """Returns those that were too much for the CPU."""
        untried = [extent.name for extent in extents if extent.survey is None]
        for extent in extents:
            if not (found := extent.survey):
                continue
            try:
                draws = Draws(found, seeds.getrandbits(62))
                exam = Exam(draws, candidate, self._held.arena_of, extent.size)
                exam.build()
                exam.call([USUAL], poisoned=1)
            except TooLong:
                untried.append(extent.name)
            except Refusal as refusal:
                sizes = scaling.describe(found.reference.sizes)
                refusal.message += f"\nThis was at the real {extent.name}, in {sizes}."
                raise
        return untried

    def _time(self, exam: Exam, shape: _Shape, rules: Rules, pace: float) -> ShapeTiming:
        baseline = functools.partial(shape.baseline, pace)
        libraries = bool(rules.library_ops)
        timing = examine_and_time(
            exam, self._device, baseline, shape.name, libraries, shape.leader, host_slowness()
        )
        return replace(timing, kernels=kernels_in(exam.kernels))

    def _study_at_best_size(self, problem: Problem) -> _Studied:
        for target in scaling.TARGET_ELEMENTS:
            brief, shapes = self._study(problem, target)
            if problem.cpu_shapes or not (brief.unfit and brief.scaled_sizes):
                break

        def extents() -> list[Extent]:
            if not brief.scaled_sizes:
                return []
            small = [shape.survey.reference.sizes for shape in shapes]
            with _time_limit(problem, self._start.config.reference_timeout):
                return study_extents(problem, small, self._as_kernelbench)

        return _Studied(brief, shapes, functools.cache(extents))

    def _rules(self, problem: Problem) -> Rules:
        """Before the reference has been seen at work."""
        rules = Rules(allow_tf32=problem.allow_tf32, mode=problem.mode, dtype=problem.dtype)
        if self._as_kernelbench:
            return replace(rules, as_kernelbench=True)
        return replace(rules, library_ops=problem.library_ops)

    def _study(self, problem: Problem, target: int) -> tuple[Brief, list[_Shape]]:
        as_kernelbench = self._as_kernelbench
        shapes = []
        too_large = None
        all_sizes, largest = self._sizes(problem, target)
        if largest > scaling.MAX_ELEMENTS:
            too_large = "its sizes cannot be scaled down far enough for the CPU"
        for sizes in [] if too_large else all_sizes:
            reference = Reference(problem, sizes, self._device_type)
            try:
                found = survey(reference, as_kernelbench)
            except torch.OutOfMemoryError:
                too_large = NO_MEMORY
                break
            baseline = functools.partial(self._time_baselines, reference)
            shapes.append(_Shape(found, functools.cache(baseline)))
        surveys = [shape.survey for shape in shapes]
        moves_only = any(not each.terms.profile.computing for each in surveys)
        # A lazy answer must pass at every size; a fault of the reference at one is enough.
        faults = [reason for each in surveys for reason in each.faults]
        lazy = [each.lazy_answers for each in surveys] or [()]
        passing = [reason for reason in lazy[0] if all(reason in other for other in lazy)]
        narrow = as_kernelbench or any(each.terms.profile.narrow for each in surveys)
        copies = as_kernelbench or not moves_only
        rules = replace(self._rules(problem), copies_allowed=copies, narrow_products=narrow)
        if as_kernelbench:
            # A problem's `dtype` may narrow them, but only once they are on the device.
            widening = 2 if problem.dtype else 1
            drawn = max((each.weight_bytes for each in surveys), default=0)
            rules = replace(rules, host_bytes=widening * drawn)
        brief = Brief(
            rules,
            self._device,
            tuple(each.sketch for each in surveys),
            tuple(scaling.describe(sizes) for sizes in all_sizes if sizes not in problem.shapes),
            tuple(dict.fromkeys(faults + passing)),
            too_large,
        )
        return brief, shapes

    def _sizes(self, problem: Problem, target: int) -> tuple[list[Sizes], int]:
        if not problem.shapes or problem.cpu_shapes == ():
            raise ProblemError(f"{problem.origin} lists no shape to be judged at.")
        if self._stopwatch:
            return list(problem.shapes), 0
        if problem.cpu_shapes:
            return list(problem.cpu_shapes), 0
        scaled = [scaling.scale_down(problem, sizes, target) for sizes in problem.shapes]
        distinct = {scaling.describe(sizes): sizes for sizes, _ in scaled}
        return list(distinct.values()), max(elements for _, elements in scaled)

    def _time_baselines(self, reference: Reference, pace: float) -> dict[str, Duration]:
        assert self._stopwatch
        reference = rival_of(reference)
        timer, found = functools.partial(time_on_gpu, stopwatch=self._stopwatch), {}
        for name in self._start.baselines:
            time = functools.partial(time_baseline, reference, name, timer)
            time = functools.partial(self._pace.alone, time)
            if duration := self._kept.get(reference.problem, reference.sizes, name, pace, time):
                found[name] = duration
        return found
