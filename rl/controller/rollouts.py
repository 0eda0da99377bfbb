"""Keeps the coming steps' episodes in flight, as far ahead as the staleness bound allows."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rl.config.rollouts import RolloutsConfig
from rl.controller.episodes import Assignment, EpisodePlayer, OnWritten
from rl.errors import RunError
from rl.runtime.mesh import together
from rl.tasks.curriculum import Curriculum
from rl.tasks.order import TaskOrder
from rl.tasks.protocol import Task, level_of
from rl.types import Group


@dataclass
class _Step:
    tasks: list[str]
    work: asyncio.Task[list[Group]] | None = None
    writing: int = 0


class Rollouts:
    def __init__(
        self,
        player: EpisodePlayer,
        tasks: Mapping[str, Task],
        credit: Callable[[Group], Group],
        settings: RolloutsConfig,
        prompts_per_step: int,
        on_written: OnWritten | None = None,
    ) -> None:
        """`on_written` is told only where a step writes all its replies at once, not ahead."""
        at_once = player.sampling.turns == 1 and not settings.refill_groups
        self._on_written = on_written if at_once and not settings.max_staleness else None
        self._player, self._credit = player, credit
        self.tasks, self.sampling = dict(tasks), player.sampling
        self._settings, self._prompts_per_step = settings, prompts_per_step
        self._order: TaskOrder | Curriculum = TaskOrder(list(tasks), player.sampling.seed)
        if settings.curriculum:
            levels = {id: level_of(task) for id, task in tasks.items()}
            self._order = Curriculum(levels, player.sampling.seed, settings.promotion_rate)
        self._on_phase: Callable[[str], None] = lambda _: None
        self._coming: dict[int, _Step] = {}
        self._awaited: _Step | None = None

    async def next_batch(
        self, step: int, last_step: int, on_phase: Callable[[str], None]
    ) -> list[Group]:
        """Call once the Generator serves version `step - 1`. Work for a later step starts here
        at the earliest, which is what bounds its staleness."""
        for ahead in range(step, min(step + self._settings.max_staleness, last_step) + 1):
            if ahead not in self._coming:
                self._coming[ahead] = _Step(self._order.take(self._prompts_per_step))
            coming = self._coming[ahead]
            coming.work = coming.work or asyncio.create_task(self._gather(ahead, coming))
        self._awaited, self._on_phase = self._coming.pop(step), on_phase
        self._announce(self._awaited, 0)
        assert self._awaited.work is not None
        groups, self._awaited = await self._awaited.work, None
        if not any(group.episodes for group in groups):
            raise RunError(
                f"the Scorer failed on every reply of step {step}: {groups[0].faults[0]}"
            )
        if isinstance(self._order, Curriculum):
            self._order.observe(groups)
        return groups

    def add(self, task: Task) -> None:
        self.tasks[task.id] = task
        if isinstance(self._order, Curriculum):
            self._order.add(task.id, level_of(task))
        else:
            self._order.add(task.id)

    def worth_training(self, groups: Sequence[Group]) -> Sequence[Group]:
        """With refilling, flat groups are dropped, unless there are no others."""
        mixed = [group for group in groups if not group.flat]
        return mixed if mixed and self._settings.refill_groups else groups

    def metrics(self) -> dict[str, float]:
        order = self._order
        return {"curriculum/level": order.highest_level} if isinstance(order, Curriculum) else {}

    async def aclose(self) -> None:
        ahead = [step.work for step in self._coming.values() if step.work]
        for work in ahead:
            work.cancel()
        await asyncio.gather(*ahead, return_exceptions=True)

    def state_dict(self) -> dict[str, Any]:
        coming = {str(number): step.tasks for number, step in self._coming.items()}
        return {"order": self._order.state_dict(), "coming": coming}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._order.load_state_dict(state["order"])
        self._coming = {int(number): _Step(tasks) for number, tasks in state["coming"].items()}

    async def _gather(self, number: int, step: _Step) -> list[Group]:
        settings, tasks = self._settings, step.tasks
        groups: list[Group] = []
        while tasks:
            # The slot tells apart two groups of one task in one step.
            named = [
                Assignment(f"{number}/{slot}", id, self.tasks[id])
                for slot, id in enumerate(tasks, len(groups))
            ]
            # In step, a strict run repeats exactly; apart, no group waits for another.
            parties = [[each] for each in named] if settings.max_staleness else [named]
            played = await together(
                self._player.play(
                    party, lambda change: self._announce(step, change), self._on_written
                )
                for party in parties
            )
            groups += [self._credit(group) for party in played for group in party]
            missing = len(step.tasks) - sum(not group.flat for group in groups)
            count = min(missing, len(step.tasks) + settings.refill_groups - len(groups))
            tasks = self._order.take(count) if count else []
        return groups

    def _announce(self, step: _Step, change: int) -> None:
        step.writing += change
        if step is self._awaited:
            self._on_phase("generate" if step.writing else "score")
