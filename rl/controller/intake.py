"""Lets problems that are made during a run into its training, on the terms of the first ones."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from rl.actors.scorer import ScorerHandle
from rl.config.tasks import TasksConfig
from rl.controller.preflight import Plan
from rl.controller.rollouts import Rollouts
from rl.errors import UsageError
from rl.evaluation.overlap import sides
from rl.problem import Problem
from rl.run_folder.inputs import Inputs
from rl.tasks.kernels import KernelTask
from rl.tasks.likeness import by_mark, twins
from rl.tasks.loading import HELD_OUT
from rl.tasks.plugins import explain
from rl.tasks.protocol import prompt_of
from rl.types import Group

# Is given each step's number and groups, and returns problems to train on from then on.
Maker = Callable[[int, Sequence[Group]], Iterable[Problem]]
_STORED = TypeAdapter(list[Problem])


class Intake:
    def __init__(
        self,
        maker: Maker | None,
        settings: TasksConfig,
        plan: Plan,
        rollouts: Rollouts,
        scorer: ScorerHandle,
        folder: Path,
        warn: Callable[[str], None],
    ) -> None:
        if maker and settings.factory:
            raise UsageError("new_problems makes kernel problems, so unset tasks.factory.")
        self._maker, self._settings, self._plan, self._rollouts = maker, settings, plan, rollouts
        self._scorer, self._folder, self._warn = scorer, folder, warn
        self._measured = by_mark(sides(plan.tasks)[0]) if maker else {}
        self.stored: list[dict[str, Any]] = []
        """All that have entered. Never changed in place."""

    @property
    def has_maker(self) -> bool:
        return self._maker is not None

    async def admit(self, step: int, groups: Sequence[Group]) -> None:
        """Call before the step is recorded, so that its checkpoint has what it led to."""
        if self._maker is None:
            return
        made = await asyncio.to_thread(_made, self._maker, step, groups)
        unfit = await self._scorer.unfit(made) if made else {}
        admitted = {}
        for id, problem in made.items():
            task = KernelTask(problem, self._settings)
            if reasons := unfit.get(id) or self._obstacles(task):
                self._warn(f"skipping the new problem {id}: {'; '.join(reasons)}")
            else:
                admitted[id] = task
        if admitted and (inputs := Inputs.read(self._folder)):
            # So that no later evaluation takes them for unseen.
            inputs.trained = by_mark(admitted) | inputs.trained
            inputs.write(self._folder)
        self.enter(_STORED.dump_python([made[id] for id in admitted], mode="json"))

    def enter(self, stored: list[dict[str, Any]]) -> None:
        """Problems as a checkpoint holds them."""
        self.stored = [*self.stored, *stored]
        for problem in _STORED.validate_python(stored):
            self._rollouts.add(KernelTask(problem, self._settings))

    def _obstacles(self, task: KernelTask) -> list[str]:
        id, plan = task.id, self._plan
        if id in plan.tasks or id in self._rollouts.tasks or id.startswith(HELD_OUT):
            return ["its id is taken"]
        if like := twins({id: task}, self._measured):
            return [f'it is like "{like[id]}", which the run is evaluated on']
        length = len(plan.chat.encode(prompt_of(task)))
        if length > (room := plan.setup.context_length - self._rollouts.sampling.max_new_tokens):
            return [f"its prompt has {length} tokens, and the run has room for {room}"]
        return []


def _made(maker: Maker, step: int, groups: Sequence[Group]) -> dict[str, Problem]:
    """As they come back from a checkpoint, or a resumed run would train on other prompts."""
    try:
        problems = list(maker(step, groups))
    except (Exception, SystemExit) as error:  # The user's function may raise anything.
        raise UsageError(f"new_problems failed at step {step}: {explain(error)}") from None
    try:
        problems = _STORED.validate_json(_STORED.dump_json(problems, warnings="error"))
    except ValueError:
        raise UsageError("new_problems must return `rl.Problem`s that hold plain data.") from None
    if len(by_id := {problem.id: problem for problem in problems}) < len(problems):
        raise UsageError(f"new_problems returned two problems with one id at step {step}.")
    return by_id
