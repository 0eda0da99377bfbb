"""From a reply to a verdict. This process never runs the submission, nor the problem."""

import contextlib
import ctypes
import dataclasses
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from rl.config.files import section
from rl.config.scoring import BASELINES, SPARES, RewardConfig, ScorerConfig, baselines_to_time
from rl.config.tasks import TasksConfig
from rl.errors import ProblemError, ScorerFault, UsageError
from rl.problem import Problem
from rl.run_folder.kept import key_of
from rl.sandbox.children import Child, Fault, ForkServer
from rl.sandbox.confine import require_sandbox
from rl.scoring.compiled import Compiled
from rl.scoring.devices import default_gpus
from rl.scoring.extract import extract_code, syntax_error
from rl.scoring.feedback import WHY_UNTIMED, write_feedback
from rl.scoring.lane import GpuTurn, Lane, gpu_name, wait_until_ready
from rl.scoring.line import Ticket
from rl.scoring.once import Once
from rl.scoring.outcome import Outcome, Refusal
from rl.scoring.own_reward import repaid
from rl.scoring.protocol import CACHE_FOLDER, Precompile
from rl.scoring.requests import Brief, Examine, Start, Study
from rl.scoring.reward import counts_as_compiled, preset_for, reward_parts
from rl.scoring.session import CandidateGone, CandidateSession
from rl.scoring.stored_timings import timing_details
from rl.scoring.submissions import Submission, as_reply
from rl.scoring.twins import Outcomes, essence
from rl.tasks.catalog import BUILT_IN_SUITES, ProblemLike, find_problem
from rl.tasks.kernels import KernelTask
from rl.tasks.loading import reward_function
from rl.types import Verdict

# Raised whenever a change can alter a verdict, so that stored ones can be told apart.
SCORER_VERSION = "7"
ATTEMPTS = 3
_CUDA_DRIVER = "libcuda.so.1"
_SLOW_TO_COMPILE = (
    "The submission did not compile in time. Give each warp a smaller tile, unroll and tune less, "
    "or look for an endless loop in the Python."
)
_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True)
class _Case:
    problem: Problem
    brief: Brief
    code: str
    key: str
    """The problem's, which does not depend on where its file lies."""
    program: str
    """What its twins have in common."""


@dataclasses.dataclass(frozen=True)
class _Precompiled:
    seconds_left: float
    complete: bool = False
    cache: Path | None = None


class Judge:
    """Judges many kernels, from `workers` threads at once. Close it, or use it in a `with`.

    `gpus` index this process's visible devices: by default `scorer.gpus`, or else the first GPU if
    there is one. With `[]`, kernels run in Triton's interpreter and are not timed. `gpu_turn` is
    entered around all work on a GPU that others use too; the wait for it does not count against a
    submission. Without `timed`, an exam on a GPU checks as many calls and times none.
    """

    def __init__(
        self,
        scorer: ScorerConfig | Mapping[str, Any] | None = None,
        reward: RewardConfig | Mapping[str, Any] | None = None,
        gpus: Sequence[int] | None = None,
        gpu_turn: GpuTurn | None = None,
        timed: bool = True,
    ) -> None:
        self._config: ScorerConfig = section("scorer", scorer)
        self._reward: RewardConfig = section("reward", reward)
        scorer, reward = self._config, self._reward
        gpus = default_gpus(scorer) if gpus is None else gpus
        self._function = reward_function(reward)
        self._gpus = [_visible(index) for index in dict.fromkeys(gpus)]
        self._gpu_turn = gpu_turn if gpus else None
        self._timed = timed
        cores = len(os.sched_getaffinity(0))
        workers = scorer.workers or cores + (scorer.spares or SPARES) * len(self._gpus)
        # On the CPU, as many as may wait for a GPU would run each other out of time.
        self.workers = workers if self._gpus else min(workers, cores)
        """How many calls of `judge` are worth having in flight."""
        self._seats = threading.Semaphore(self.workers)
        self._cores = threading.Semaphore(cores)
        self._briefs: Once[Brief] = Once(kept=8192)
        self._outcomes = Outcomes(kept=8192)
        self._compiled = Compiled()
        self._built_in: dict[object, Problem] = {}
        self._lock, self._finding = threading.Lock(), threading.Lock()
        self._closed = False
        require_sandbox(scorer.allow_unconfined)
        self._server, self._lanes = self._start_server()

    def judge(self, problem: ProblemLike, reply: Submission) -> Verdict:
        """The verdict on a kernel's source, a model's whole reply, or the `Path` of either.

        `problem` is as for `find_problem`. A string `reply` is never taken for a path. Raises
        `ProblemError` for a broken or unfit problem, and `ScorerFault` if the Scorer itself fails.
        """
        problem, reply = self._problem(problem), as_reply(reply)
        preset = preset_for(problem, self._reward)
        brief = self._brief(problem, key := key_of(problem))
        if brief.unfit:
            raise ProblemError(f"{problem.id} cannot be judged: {'; '.join(brief.unfit)}.")
        code = None
        try:
            code = extract_code(reply, problem.scaffold, self._config.max_characters)
            if complaint := syntax_error(code):
                raise Refusal("compile_error", complaint)
            if brief.too_large:
                raise Refusal("not_judged", f"{problem.id} is too large: {brief.too_large}.")
        except Refusal as refusal:
            outcome = Outcome(refusal.status, refusal.message)
        else:
            # On the CPU the text seeds the inputs, and a verdict must not depend on which twin led.
            program = essence(code) if self._gpus else code
            outcome = self._outcome(_Case(problem, brief, code, key, program))
        verdict = self._verdict(problem, outcome, code, preset, brief.device.name)
        return repaid(self._function, KernelTask(problem, TasksConfig()), reply, verdict)

    def check(self, problem: ProblemLike) -> list[str]:
        """The reasons that a problem is unfit to train on; none if it is fit."""
        problem = self._problem(problem)
        try:
            preset_for(problem, self._reward)
            brief = self._brief(problem, key_of(problem))
        except ProblemError as error:
            return [f"the reference fails: {error}"]
        return [*brief.unfit, *([brief.too_large] if brief.too_large else [])]

    def compile_ahead(self, problems: Sequence[Problem]) -> None:
        """Compiles their baselines side by side, while no exam runs on the first GPU. Otherwise
        each holds a GPU, on one core, when its first kernel is right."""
        if self._gpus:
            self._lanes[0].compile_ahead(problems)

    def close(self) -> None:
        """End every process that it has started."""
        with self._lock:
            self._closed = True
            self._stop_server()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _problem(self, wanted: ProblemLike) -> Problem:
        """Finding a built-in id reads its whole suite, so that is done once. A user's own file is
        read each time, as it may have been edited."""
        if not isinstance(wanted, str | os.PathLike):
            return find_problem(wanted)
        with self._finding:
            problem = self._built_in.get(wanted) or find_problem(wanted)
            if problem.suite in BUILT_IN_SUITES:
                self._built_in[wanted] = problem
            return problem

    def _brief(self, problem: Problem, key: str) -> Brief:
        def study(_first: bool) -> Brief:
            with self._lane() as lane, lane.line.join() as ticket:
                lane.stock_up(1)
                with lane.line.served(ticket), lane.turn():
                    return lane.ask(Study(problem), seconds=self._config.reference_timeout)

        brief = self._briefs.get(key, lambda: self._retried(study))
        if brief.short_of_memory:
            self._briefs.forget(key)
        return brief

    def _outcome(self, case: _Case) -> Outcome:
        def attempt(first: bool) -> Outcome:
            grouped = first and bool(self._gpus)
            outcome = self._run(case, grouped)
            # The groups' trials may have taken the memory that it lacked.
            return self._run(case, grouped=False) if grouped and outcome.crowded_out else outcome

        text, program = key_of(case.key, case.code), key_of(case.key, case.program)
        outcome = self._outcomes.get(text, program, lambda: self._retried(attempt))
        if not case.brief.scaled_sizes:
            return outcome
        scaled = {"scaled_sizes": list(case.brief.scaled_sizes)}
        return dataclasses.replace(outcome, details=outcome.details | scaled)

    def _run(self, case: _Case, grouped: bool) -> Outcome:
        with (
            self._seats,
            self._lane() as lane,
            lane.line.join(case.key if grouped else None) as ticket,
        ):
            outcome = self._sit(case, lane, ticket, grouped)
            if outcome.spoiled == "belied":
                # A busy host belies honest times too, and those are paid as a standstill. The
                # ticket is kept, or a whole step would wait behind the next one's submissions.
                outcome = self._sit(case, lane, ticket, grouped)
            return outcome

    def _sit(self, case: _Case, lane: Lane, ticket: Ticket, grouped: bool) -> Outcome:
        """One exam, in processes that have seen nothing of an earlier one."""
        with contextlib.ExitStack() as processes:
            if not self._gpus:
                # Here a submission always meets the same inputs, so that its verdict repeats.
                # Where time is paid for, it must not be able to know them beforehand.
                seed = int(key_of(case.key, case.code)[:15], 16)
                ahead = _Precompiled(self._config.timeout)
            else:
                seed, shared = ticket.seed, self._gpu_turn is not None
                lane.stock_up(self._config.spares_on(case.brief.device.memory, shared))
                if isinstance(found := self._precompile(case, processes), Outcome):
                    return found
                ahead = found
            with lane.line.served(ticket):
                candidate = processes.enter_context(lane.candidate())
                if weights := case.brief.rules.host_bytes:
                    candidate.cap(weights)
                if ahead.cache:
                    # A precompile pass that has compiled nothing has no such folder.
                    with contextlib.suppress(FileNotFoundError):
                        ahead.cache.rename(candidate.scratch / CACHE_FOLDER)
                request = Examine(
                    case.problem, case.code, candidate.pid, seed, ahead.seconds_left, ahead.complete
                )
                answer = self._examine(lane, candidate, request, grouped)
            return _post_mortem(candidate, answer) if isinstance(answer, CandidateGone) else answer

    def _precompile(self, case: _Case, processes: contextlib.ExitStack) -> _Precompiled | Outcome:
        config, brief = self._config, case.brief
        with self._cores:
            child = self._server.start("precompile", watched=True, CUDA_VISIBLE_DEVICES="")
            processes.callback(child.discard)
            wait_until_ready(child)
            try:
                self._compiled.restore(case.program, child.scratch)
            except OSError as error:
                raise Fault(f"a scratch folder cannot be written: {error}") from error
            limit = min(config.timeout, config.compile_timeout or config.timeout)
            session = CandidateSession(child.channel, limit, config.build_timeout)
            try:
                result = session.ask(
                    Precompile(case.code, brief.rules, brief.device, brief.sketches)
                )
            except Refusal as refusal:
                late = refusal.status == "timeout"
                return Outcome(refusal.status, _SLOW_TO_COMPILE if late else refusal.message)
            except CandidateGone as gone:
                return _post_mortem(child, gone)
        child.end()
        self._compiled.keep(case.program, child.scratch)
        seconds = config.timeout - max(limit - session.seconds_left, 0)
        return _Precompiled(seconds, result.get("complete") is True, child.scratch / CACHE_FOLDER)

    def _examine(
        self, lane: Lane, candidate: Child, request: Examine, grouped: bool
    ) -> Outcome | CandidateGone:
        with lane.turn():
            # Only now, as others may have joined during the wait for a shared GPU.
            if grouped:
                request = dataclasses.replace(request, awaited=lane.line.awaited())
            answer = None
            try:
                longest = request.seconds + self._config.build_timeout
                answer = lane.ask(request, [candidate.channel.fileno()], longest)
                return answer
            finally:
                settled = isinstance(answer, Outcome) and answer.settled
                candidate.kill() if settled else candidate.end()

    def _verdict(
        self, problem: Problem, outcome: Outcome, code: str | None, preset: str, gpu: str
    ) -> Verdict:
        details: dict[str, Any] = {
            **outcome.details,
            "compiled": counts_as_compiled(outcome),
            "device": gpu if self._gpus else "cpu",
            "checks": self._config.checks,
        }
        baseline = self._reward.baseline
        details |= timing_details(outcome, baseline)
        if outcome.spoiled:
            logging.getLogger(__name__).warning(
                "A kernel for %s has no time, as %s.", problem.id, WHY_UNTIMED[outcome.spoiled]
            )
        elif outcome.timings and outcome.speedup(baseline) is None:
            logging.getLogger(__name__).warning(
                "%s fails on %s, so no speed is paid there.", BASELINES[baseline], problem.id
            )
        parts = reward_parts(outcome, self._reward, preset)
        return Verdict(
            status=outcome.status,
            reward=round(sum(parts.values()), 12),
            feedback=write_feedback(dataclasses.replace(outcome, details=details), baseline),
            speedup=outcome.speedup(baseline),
            parts=parts,
            scorer_version=SCORER_VERSION,
            code=code,
            details=details,
        )

    def _retried(self, attempt: Callable[[bool], _Result]) -> _Result:
        """`attempt` is told whether it is the first."""
        for number in range(ATTEMPTS):
            with self._lock:
                if self._closed:
                    raise ScorerFault("The Scorer has been closed.")
                if not self._server.alive:
                    self._stop_server()
                    self._server, self._lanes = self._start_server()
            try:
                return attempt(number == 0)
            except Fault as fault:
                last = fault
        raise ScorerFault(f"The Scorer failed {ATTEMPTS} times: {last}") from last

    @contextlib.contextmanager
    def _lane(self) -> Iterator[Lane]:
        with self._lock:
            lane = min(self._lanes, key=lambda each: (each.resting, each.waiting))
            lane.waiting += 1
        try:
            yield lane
        finally:
            with self._lock:
                lane.waiting -= 1

    def _stop_server(self) -> None:
        self._server.close()
        for lane in self._lanes:
            lane.close()

    def _start_server(self) -> tuple[ForkServer, list[Lane]]:
        memory_bytes = int(self._config.memory_gib * 2**30)
        device_type = "cuda" if self._gpus else "cpu"
        server = ForkServer("rl.scoring.processes", str(memory_bytes), device_type)
        baselines = baselines_to_time(self._config, self._reward)
        shares_gpu = self._gpu_turn is not None
        start = Start(self._config, baselines, shares_gpu, dict(os.environ), self._timed)
        places: Sequence[str | None] = self._gpus or [None] * self.workers
        return server, [Lane(server, start, gpu, self._gpu_turn) for gpu in places]


def _visible(index: int) -> str:
    name = gpu_name(index)
    if name is None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        raise UsageError(f'The Scorer was given GPU {index}, but CUDA_VISIBLE_DEVICES="{visible}".')
    try:
        ctypes.CDLL(_CUDA_DRIVER)  # Loading it does not start CUDA.
    except OSError as error:
        raise UsageError(
            f"The Scorer was given GPU {index}, but this machine has no CUDA driver "
            f"({_CUDA_DRIVER}). With gpus=[] it verifies kernels on the CPU."
        ) from error
    return name


def _post_mortem(child: Child, gone: CandidateGone) -> Outcome:
    child.end()
    if not gone.started:
        raise Fault(f"a clean process died before it took a submission. {child.start_log()}")
    launched = gone.launched
    if child.killed_for:
        return Outcome("runtime_error", f"The submission {child.killed_for}.", launched)
    code = child.exit_code or 0
    if code >= 0:
        message = f"The submission ended its process, with status {code}, before it was judged."
        return Outcome("rejected", message)
    cause = signal.strsignal(-code) or f"signal {-code}"
    return Outcome("runtime_error", f"The submission's process crashed: {cause}.", launched)
