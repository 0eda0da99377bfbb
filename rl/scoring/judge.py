"""From a reply to a verdict. This process never runs the submission, nor the problem."""

import contextlib
import ctypes
import dataclasses
import hashlib
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Self, TypeVar

from rl.config.files import section
from rl.config.scoring import BASELINES, RewardConfig, ScorerConfig, baselines_to_time
from rl.config.tasks import TasksConfig
from rl.errors import ProblemError, ScorerFault, UsageError
from rl.problem import Problem
from rl.scoring.devices import default_gpus
from rl.scoring.extract import extract_code, syntax_error
from rl.scoring.feedback import WHY_UNTIMED, write_feedback
from rl.scoring.lane import GpuTurn, Lane, gpu_name, wait_until_ready
from rl.scoring.once import Once
from rl.scoring.outcome import Outcome, Refusal
from rl.scoring.own_reward import repaid
from rl.scoring.protocol import CACHE_FOLDER, Precompile
from rl.scoring.requests import Brief, Examine, Start, Study
from rl.scoring.reward import counts_as_compiled, preset_for, reward_parts
from rl.scoring.sandbox.children import Child, Fault, ForkServer
from rl.scoring.sandbox.confine import require_sandbox
from rl.scoring.session import CandidateGone, CandidateSession
from rl.scoring.stored_timings import timing_details
from rl.scoring.submissions import Submission, as_reply
from rl.scoring.twins import Outcomes, essence
from rl.tasks.catalog import BUILT_IN_SUITES, ProblemLike, find_problem
from rl.tasks.kernels import KernelTask
from rl.tasks.loading import reward_function
from rl.types import Verdict

# Raised whenever a change can alter a verdict, so that stored ones can be told apart.
SCORER_VERSION = "4"
ATTEMPTS = 3
_CUDA_DRIVER = "libcuda.so.1"
_Result = TypeVar("_Result")


class Judge:
    """Judges many kernels, from `workers` threads at once. Close it, or use it in a `with`.

    `gpus` index this process's visible devices: by default `scorer.gpus`, or else the first GPU if
    there is one. With `[]`, kernels run in Triton's interpreter and are not timed. `gpu_turn` is
    entered around all work on a GPU that others use too; the wait for it does not count against a
    submission.
    """

    def __init__(
        self,
        scorer: ScorerConfig | Mapping[str, Any] | None = None,
        reward: RewardConfig | Mapping[str, Any] | None = None,
        gpus: Sequence[int] | None = None,
        gpu_turn: GpuTurn | None = None,
    ) -> None:
        self._config: ScorerConfig = section("scorer", scorer)
        self._reward: RewardConfig = section("reward", reward)
        scorer, reward = self._config, self._reward
        gpus = default_gpus(scorer) if gpus is None else gpus
        self._function = reward_function(reward)
        self._gpus = [_visible(index) for index in dict.fromkeys(gpus)]
        self._gpu_turn = gpu_turn if gpus else None
        self._spares = scorer.spares or (2 if gpu_turn else 8)
        cores = len(os.sched_getaffinity(0))
        self.workers = scorer.workers or cores + self._spares * len(self._gpus)
        """How many calls of `judge` are worth having in flight."""
        self._seats = threading.Semaphore(self.workers)
        self._cores = threading.Semaphore(cores)
        self._briefs: Once[Brief] = Once(kept=8192)
        self._outcomes = Outcomes(kept=8192)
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
        brief = self._brief(problem)
        if brief.unfit:
            raise ProblemError(f"{problem.id} cannot be judged: {'; '.join(brief.unfit)}.")
        code = None
        try:
            code = extract_code(reply, problem.scaffold)
            if complaint := syntax_error(code):
                raise Refusal("compile_error", complaint)
            if brief.too_large:
                raise Refusal("not_judged", f"{problem.id} is too large: {brief.too_large}.")
        except Refusal as refusal:
            outcome = Outcome(refusal.status, refusal.message)
        else:
            outcome = self._outcome(problem, brief, code)
        verdict = self._verdict(problem, outcome, code, preset, brief.device.name)
        return repaid(self._function, KernelTask(problem, TasksConfig()), reply, verdict)

    def check(self, problem: ProblemLike) -> list[str]:
        """The reasons that a problem is unfit to train on; none if it is fit."""
        problem = self._problem(problem)
        try:
            preset_for(problem, self._reward)
            brief = self._brief(problem)
        except ProblemError as error:
            return [f"the reference fails: {error}"]
        return [*brief.unfit, *([brief.too_large] if brief.too_large else [])]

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

    def _brief(self, problem: Problem) -> Brief:
        def study() -> Brief:
            with self._lane() as lane, lane.line.join() as ticket:
                lane.stock_up(1)
                with lane.line.served(ticket), lane.turn():
                    return lane.ask(Study(problem), seconds=self._config.reference_timeout)

        brief = self._briefs.get(key := _digest(problem), lambda: self._retried(study))
        if brief.short_of_memory:
            self._briefs.forget(key)
        return brief

    def _outcome(self, problem: Problem, brief: Brief, code: str) -> Outcome:
        key = _digest(problem, code)

        # What is kept for a group would leave the other roles of a shared GPU short of memory.
        grouped = bool(self._gpus) and not self._gpu_turn

        def attempt() -> Outcome:
            nonlocal grouped
            first, grouped = grouped, False
            with self._seats, contextlib.ExitStack() as processes:
                outcome = self._run(problem, brief, code, first, processes)
            # The group's trials may have taken the memory that it lacked.
            crowded_out = outcome.status == "not_judged" and "out of memory" in outcome.message
            return attempt() if first and crowded_out else outcome

        # On the CPU the text seeds the inputs, and a verdict must not depend on which twin led.
        program = _digest(problem, essence(code)) if self._gpus else key
        outcome = self._outcomes.get(key, program, lambda: self._retried(attempt))
        if not brief.scaled_sizes:
            return outcome
        scaled = {"scaled_sizes": list(brief.scaled_sizes)}
        return dataclasses.replace(outcome, details=outcome.details | scaled)

    def _run(
        self,
        problem: Problem,
        brief: Brief,
        code: str,
        grouped: bool,
        processes: contextlib.ExitStack,
    ) -> Outcome:
        seconds, compiled_ahead, precompiler = self._config.timeout, False, None
        lane = processes.enter_context(self._lane())
        ticket = processes.enter_context(lane.line.join(_digest(problem) if grouped else None))
        # On the CPU a submission always meets the same inputs, so that its verdict repeats.
        # Where time is paid for, it must not be able to know them beforehand.
        seed = ticket.seed if self._gpus else int(_digest(problem, code)[:15], 16)
        if self._gpus:
            lane.stock_up(1)
            with self._cores:
                precompiler = self._server.start(
                    "precompile", watched=True, CUDA_VISIBLE_DEVICES=""
                )
                processes.callback(precompiler.discard)
                wait_until_ready(precompiler)
                session = CandidateSession(precompiler.channel, seconds, self._config.build_timeout)
                try:
                    result = session.ask(
                        Precompile(code, brief.rules, brief.device, brief.sketches)
                    )
                except Refusal as refusal:
                    return Outcome(refusal.status, refusal.message)
                except CandidateGone as gone:
                    return _post_mortem(precompiler, gone)
                precompiler.end()
            seconds = min(seconds, session.seconds_left)
            compiled_ahead = result.get("complete") is True
        with lane.line.served(ticket):
            candidate = processes.enter_context(lane.candidate())
            if precompiler:
                # A precompile pass that has compiled nothing has no such folder.
                with contextlib.suppress(FileNotFoundError):
                    (precompiler.scratch / CACHE_FOLDER).rename(candidate.scratch / CACHE_FOLDER)
            awaited = lane.line.awaited() if grouped else frozenset()
            request = Examine(problem, code, candidate.pid, seed, seconds, compiled_ahead, awaited)
            answer = self._examine(lane, candidate, request)
        return _post_mortem(candidate, answer) if isinstance(answer, CandidateGone) else answer

    def _examine(self, lane: Lane, candidate: Child, request: Examine) -> Outcome | CandidateGone:
        with lane.turn():
            answer = None
            try:
                longest = request.seconds + self._config.build_timeout
                answer = lane.ask(request, [candidate.channel.fileno()], longest)
                return answer
            finally:
                # A kernel that may still be running must be gone before the next turn begins.
                finished = isinstance(answer, Outcome) and answer.status in ("correct", "incorrect")
                candidate.kill() if finished and not self._gpu_turn else candidate.end()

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

    def _retried(self, attempt: Callable[[], _Result]) -> _Result:
        for _ in range(ATTEMPTS):
            with self._lock:
                if self._closed:
                    raise ScorerFault("The Scorer has been closed.")
                if not self._server.alive:
                    self._stop_server()
                    self._server, self._lanes = self._start_server()
            try:
                return attempt()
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
        start = Start(self._config, baselines, self._gpu_turn is not None, dict(os.environ))
        places: Sequence[str | None] = self._gpus or [None] * self.workers
        return server, [Lane(server, start, gpu, self._spares, self._gpu_turn) for gpu in places]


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


def _digest(*parts: object) -> str:
    """Of a problem's content: where its file lies must not change a verdict."""
    placeless = [
        dataclasses.replace(part, origin="") if isinstance(part, Problem) else part
        for part in parts
    ]
    return hashlib.sha256(ascii(placeless).encode()).hexdigest()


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
