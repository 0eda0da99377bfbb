"""One client's episodes: a problem is chosen, then each step is a try at it."""

import random
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from rl.config.tasks import TasksConfig
from rl.errors import did_you_mean
from rl.problem import Problem
from rl.scoring.remote.messages import Check, Refusal, Reset, Score, Step
from rl.serving.judging_queue import JudgingQueue
from rl.serving.opened_reasoning import OpenedReasoning
from rl.tasks.prompts import kernel_prompt
from rl.types import Reply, Verdict

# Where kernrl's own server ends an episode, so that agents written for it behave the same.
SOLVED_SPEEDUP = 1.05


@dataclass(frozen=True)
class Environment:
    """What all sessions share."""

    problems: Mapping[str, Problem]
    hardware: str
    max_turns: int = 10
    prompts: TasksConfig = field(default_factory=TasksConfig)
    terms: Mapping[str, Any] = field(default_factory=dict)
    by_digest: Mapping[str, Problem] = field(default_factory=dict)
    """The problems that a training run may name, those that it is evaluated on too."""
    prefill: str | None = None
    """For an episode that names none."""


@dataclass
class EpisodeState:
    max_turns: int
    episode_id: str | None = None
    problem_id: str | None = None
    turn: int = 0
    best_speedup: float = 0.0
    solved: bool = False

    @property
    def done(self) -> bool:
        return self.solved or self.turn >= self.max_turns


class Session:
    def __init__(self, environment: Environment, queue: JudgingQueue) -> None:
        self._environment = environment
        self._queue = queue
        self._episode = EpisodeState(environment.max_turns)
        self._prefill: str | None = None
        self._reasoning = OpenedReasoning()

    def state(self) -> dict[str, Any]:
        return asdict(self._episode) | {"step_count": self._episode.turn}

    async def reset(self, request: Reset) -> dict[str, Any]:
        if request.problem_id:
            problem = await self._named(request.problem_id)
        else:
            problem = await self._drawn(request.seed)
        self._prefill = self._environment.prefill if request.prefill is None else request.prefill
        episode_id = request.episode_id or str(uuid.uuid4())
        self._episode = EpisodeState(self._environment.max_turns, episode_id, problem.id)
        observation = self._describe(problem) | {"feedback": "", "compilation_success": True}
        return {"observation": observation, "reward": 0.0, "done": False}

    async def step(self, request: Step) -> dict[str, Any]:
        episode = self._episode
        if episode.problem_id is None:
            raise Refusal("SESSION_ERROR", "call reset before step")
        if episode.done:
            raise Refusal("SESSION_ERROR", "the episode is done; call reset")
        problem = self._environment.problems[episode.problem_id]
        text = self._reasoning.whole(request.code, self._prefill)
        verdict = await self._queue.judge(problem, Reply(text))
        episode.turn += 1
        if verdict.status == "correct":
            episode.best_speedup = max(episode.best_speedup, verdict.speedup or 0.0)
            # Where nothing is timed, a correct kernel cannot be bettered.
            fast = verdict.speedup is None or verdict.speedup > SOLVED_SPEEDUP
            episode.solved |= fast and not verdict.spoiled
        observation = self._describe(problem) | _in_kernrl_terms(verdict)
        observation["metadata"] |= {"step": episode.turn, "solved": episode.solved}
        return {
            "observation": observation,
            "reward": None if verdict.status == "not_judged" else verdict.reward,
            "done": episode.done,
        }

    def terms(self) -> dict[str, Any]:
        return {**self._environment.terms, "workers": self._queue.workers}

    async def check(self, request: Check) -> dict[str, Any]:
        return {"reasons": await self._queue.reasons_unfit(self._exactly(request.problem))}

    async def score(self, request: Score) -> dict[str, Any]:
        """The whole verdict, outside any episode."""
        return asdict(await self._queue.judge(self._exactly(request.problem), request.reply))

    def _exactly(self, digest: str) -> Problem:
        if digest not in self._environment.by_digest:
            raise Refusal("VALIDATION_ERROR", "it lacks this problem, or has another version of it")
        return self._environment.by_digest[digest]

    async def _named(self, name: str) -> Problem:
        problems = self._environment.problems
        matches = [name] if name in problems else [known for known in problems if name in known]
        if not matches:
            hint = did_you_mean(name, problems) or " GET /problems lists them."
            raise Refusal("VALIDATION_ERROR", f'no problem is called "{name}".{hint}')
        if len(matches) > 1:
            some = ", ".join(matches[:5])
            raise Refusal("VALIDATION_ERROR", f'"{name}" matches {len(matches)} problems: {some}')
        problem = problems[matches[0]]
        if reasons := await self._queue.reasons_unfit(problem):
            raise Refusal("EXECUTION_ERROR", f"{problem.id} is unfit: {'; '.join(reasons)}")
        return problem

    async def _drawn(self, seed: int | None) -> Problem:
        problems = list(self._environment.problems.values())
        random.Random(seed).shuffle(problems)
        for problem in problems:
            if not await self._queue.reasons_unfit(problem):
                return problem
        raise Refusal("EXECUTION_ERROR", "no problem is fit; `kernelsmith tasks check` says why")

    def _describe(self, problem: Problem) -> dict[str, Any]:
        chat = kernel_prompt(problem, self._environment.prompts)
        return {
            "problem_id": problem.id,
            "problem_description": "\n\n".join(message["content"] for message in chat),
            "reference_code": problem.source,
            "gpu_info": self._environment.hardware,
            "turn": self._episode.turn,
            "max_turns": self._episode.max_turns,
        }


def _in_kernrl_terms(verdict: Verdict) -> dict[str, Any]:
    failed_to_build = verdict.status in ("no_code", "compile_error")
    undecided = failed_to_build or verdict.status == "not_judged"
    return {
        "feedback": verdict.feedback,
        "compilation_success": not undecided,
        "compilation_error": verdict.feedback if failed_to_build else None,
        "correctness_pass": None if undecided else verdict.status == "correct",
        "max_diff": verdict.details.get("max_diff"),
        "speedup": verdict.speedup,
        "metadata": {
            "status": verdict.status,
            "reward_parts": verdict.parts,
            "scorer_version": verdict.scorer_version,
        },
    }
