"""A verifier's life: one request after another, with what it learnt of each problem kept."""

import contextlib
import functools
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
from rl.scoring.arena import POISON_BYTE, Arena, HostArena
from rl.scoring.conditions import set_matmul_precision
from rl.scoring.gpu.shared_memory import GpuArena
from rl.scoring.gpu.stopwatch import Stopwatch
from rl.scoring.outcome import Duration, Outcome, Refusal, ShapeTiming
from rl.scoring.protocol import Device, Load, Rules
from rl.scoring.requests import NO_MEMORY, Brief, Examine, Start, Study
from rl.scoring.sandbox.channel import Channel
from rl.scoring.sandbox.children import Fault
from rl.scoring.session import CandidateGone, CandidateSession
from rl.scoring.verifier import scaling
from rl.scoring.verifier.baseline import time_baseline, time_fixed_work, time_on_gpu
from rl.scoring.verifier.baseline_cache import BaselineCache
from rl.scoring.verifier.draws import Draws
from rl.scoring.verifier.exam import ROUND_BYTES, Candidate, Exam, TooLong
from rl.scoring.verifier.extents import Extent, study_extents
from rl.scoring.verifier.pace import Pace
from rl.scoring.verifier.reference import Reference
from rl.scoring.verifier.survey import Survey, survey
from rl.scoring.verifier.timing import Leader, examine_and_time, kernels_in
from rl.scoring.verifier.variations import USUAL

_PROBLEMS_KEPT = 2048
# Between submissions a verifier with a GPU of its own keeps at most this much of it.
_IDLE_GPU_BYTES = 8 << 30
# Trials are kept for a group only while this share of the GPU stays free.
_FREE_SHARE = 0.3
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
    verifier = Verifier(start, device_type)
    while True:
        # The rest of a group may never come, having failed to compile.
        if verifier.keeps_draws and not select.select([channel], [], [], _PATIENCE_SECONDS)[0]:
            verifier.keep_draws_of(frozenset())
            verifier.tidy_up()
        request = channel.receive()
        answer: object
        try:
            if isinstance(request, Study):
                answer = verifier.study(request.problem).brief
            else:
                answer = verifier.examine(request, Channel(channel.descriptors.pop()))
            verifier.tidy_up()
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
    exam.call([USUAL], poison=True)
    exam.renew_weights()
    # Two, so that one goes on from the state that the other has left.
    again = [USUAL] * (bool(exam.survey.weight_bytes) + bool(exam.survey.terms.state))
    exam.call_untimed([*again, *(exam.survey.variations or [USUAL, USUAL])])


def _gpu_has_room() -> bool:
    free, total = torch.cuda.mem_get_info()
    return free > _FREE_SHARE * total


class Verifier:
    def __init__(self, start: Start, device_type: str) -> None:
        self._start = start
        self._device_type = device_type
        self._as_kernelbench = start.config.checks == "kernelbench"
        self._stopwatch = Stopwatch() if device_type == "cuda" else None
        self._device = self._stopwatch.device if self._stopwatch else Device()
        self._pace = Pace(
            lambda: time_fixed_work(self._stopwatch) if self._stopwatch else 0.0,
            lambda: bool(self._stopwatch and self._stopwatch.crowded()),
        )
        self._kept = BaselineCache(self._device, start.config.checks)
        self._arena: Arena | None = None
        self._studied: dict[str, _Studied] = {}
        self._draws: dict[int, dict[int, Draws]] = {}
        """By the group's seed, and then by the exam's."""

    @property
    def keeps_draws(self) -> bool:
        return bool(self._draws)

    def study(self, problem: Problem) -> _Studied:
        set_matmul_precision(self._rules(problem))
        key = repr(problem)
        if key not in self._studied:
            self._draws.clear()  # What fits must not depend on them.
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

    def examine(self, request: Examine, channel: Channel) -> Outcome | CandidateGone:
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
            return Outcome(refusal.status, refusal.message, session.launched, (), refusal.details)
        except CandidateGone as gone:
            return gone
        finally:
            self.keep_draws_of(request.awaited)
            channel.close()

    def tidy_up(self) -> None:
        if not self._stopwatch:
            self._close_arena()
            return
        if self.keeps_draws:
            return
        shared = self._start.shares_gpu
        if self._arena and (shared or self._arena.nbytes > 2 * ROUND_BYTES):
            self._close_arena()
        if shared or torch.cuda.memory_reserved() > _IDLE_GPU_BYTES:
            torch.cuda.empty_cache()

    def _examine(self, request: Examine, candidate: Candidate, studied: _Studied) -> Outcome:
        rules, shapes = studied.brief.rules, studied.shapes
        seeds = random.Random(request.seed)
        timings: list[ShapeTiming] = []
        largest_error = 0.0
        self.keep_draws_of(request.awaited | {request.seed})
        if self._arena:
            # It holds the outputs of the last submission, which may have met the same inputs.
            self._arena.window(0, self._arena.nbytes).fill_(POISON_BYTE)
        candidate.ask(Load(request.code, rules))
        for shape in shapes:
            try:
                draws = self._draws_for(request, shape.survey, seeds.getrandbits(62))
                exam = Exam(draws, candidate, self._arena_of)
                exam.build()
                if self._stopwatch:
                    timing = functools.partial(self._time, exam, shape, rules)
                    timings.append(self._pace.at_one_pace(timing))
                else:
                    _examine_untimed(exam)
            except Refusal as refusal:
                if len(shapes) > 1 and refusal.status in ("incorrect", "runtime_error"):
                    refusal.message += f"\nThe sizes were {shape.name}."
                raise
            except torch.OutOfMemoryError:
                self._blame_for_memory()
                raise
            largest_error = max(largest_error, exam.largest_error)
        details: dict[str, object] = {"max_diff": largest_error}
        details["verified_calls"] = [list(each.signature) for each in studied.brief.sketches]
        if untried := self._try_extents(studied.extents(), candidate, seeds):
            details["untried_sizes"] = untried
        return Outcome("correct", "", True, tuple(timings), details)

    def _draws_for(self, request: Examine, found: Survey, seed: int) -> Draws:
        if request.seed not in request.awaited:
            return self._draws.get(request.seed, {}).get(seed) or Draws(found, seed)
        kept = self._draws.setdefault(request.seed, {})
        return kept.setdefault(seed, Draws(found, seed, _gpu_has_room))

    def keep_draws_of(self, groups: frozenset[int]) -> None:
        if over := self._draws.keys() - groups:
            self._draws = {seed: each for seed, each in self._draws.items() if seed not in over}
            if torch.cuda.memory_reserved() > _IDLE_GPU_BYTES:
                torch.cuda.empty_cache()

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
                exam = Exam(draws, candidate, self._arena_of, extent.size)
                exam.build()
                exam.call([USUAL], poison=True)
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
        timing = examine_and_time(exam, self._device, baseline, shape.name, libraries, shape.leader)
        return replace(timing, kernels=kernels_in(exam.kernels))

    def _blame_for_memory(self) -> None:
        """On a GPU of the Scorer's own, nobody but the candidate can have taken most of it."""
        free, total = torch.cuda.mem_get_info()
        ours = torch.cuda.memory_reserved() + (self._arena.nbytes if self._arena else 0)
        if not self._start.shares_gpu and total - free - ours > 0.75 * total:
            raise Refusal("runtime_error", "The submission took nearly all of the GPU's memory.")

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
        brief = Brief(
            replace(self._rules(problem), copies_allowed=copies, narrow_products=narrow),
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
        problem = reference.problem
        if (source := problem.baseline) is not None:
            known = scaling.constants_of(source)
            sizes = {name: value for name, value in reference.sizes.items() if name in known}
            problem = replace(problem, source=source, origin=f"the baseline of {problem.origin}")
            reference = Reference(problem, sizes, self._device_type)
        timer, found = functools.partial(time_on_gpu, stopwatch=self._stopwatch), {}
        for name in self._start.baselines:
            time = functools.partial(time_baseline, reference, name, timer)
            time = functools.partial(self._pace.alone, time)
            if duration := self._kept.get(problem, reference.sizes, name, pace, time):
                found[name] = duration
        return found

    def _arena_of(self, nbytes: int) -> Arena:
        if self._arena is None or self._arena.nbytes < nbytes:
            self._close_arena()
            if not self._stopwatch:
                self._arena = HostArena.create(max(nbytes, 1 << 20))
            else:
                # Room for a whole round from the start saves mapping it again in mid-exam.
                self._arena = GpuArena.create(max(nbytes, ROUND_BYTES + (1 << 20)))
        return self._arena

    def _close_arena(self) -> None:
        if self._arena is not None:
            self._arena.close()
            self._arena = None
