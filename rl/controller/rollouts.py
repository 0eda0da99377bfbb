"""Keeps the coming steps' episodes in flight, as far ahead as the staleness bound allows."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rl.actors.generator_handle import GeneratorHandle
from rl.actors.scorer import ScorerHandle
from rl.controller.episodes import EpisodePlayer, Sampling
from rl.controller.preflight import Plan
from rl.errors import RunError
from rl.loss.credit import credit_group
from rl.runtime.mesh import together
from rl.tasks.curriculum import Curriculum
from rl.tasks.order import TaskOrder
from rl.types import Group


@dataclass
class _Step:
    tasks: list[str]
    work: asyncio.Task[list[Group]] | None = None
    writing: int = 0


class Rollouts:
    def __init__(
        self,
        plan: Plan,
        task_ids: Sequence[str],
        generator: GeneratorHandle,
        scorer: ScorerHandle,
        on_phase: Callable[[str], None],
    ) -> None:
        config = self._config = plan.config
        sampling = Sampling(
            config.run.samples_per_prompt,
            config.generator.temperature,
            config.generator.max_new_tokens,
            config.rollouts.turns,
            config.rollouts.stop_when_correct,
        )
        self._player = EpisodePlayer(plan, sampling, generator, scorer)
        self._order: TaskOrder | Curriculum = TaskOrder(task_ids, config.run.seed)
        if config.rollouts.curriculum:
            levels = {id: plan.levels[id] for id in task_ids}
            self._order = Curriculum(levels, config.run.seed, config.rollouts.promotion_rate)
        self._on_phase = on_phase
        self._coming: dict[int, _Step] = {}
        self._awaited: _Step | None = None

    async def next_batch(self, step: int, last_step: int) -> list[Group]:
        """Call once the Generator serves version `step - 1`. Work for a later step starts here
        at the earliest, which is what bounds its staleness."""
        for ahead in range(step, min(step + self._config.rollouts.max_staleness, last_step) + 1):
            if ahead not in self._coming:
                self._coming[ahead] = _Step(self._order.take(self._config.run.prompts_per_step))
            coming = self._coming[ahead]
            coming.work = coming.work or asyncio.create_task(self._gather(ahead, coming))
        self._awaited = self._coming.pop(step)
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

    def worth_training(self, groups: Sequence[Group]) -> Sequence[Group]:
        """With refilling, flat groups are dropped, unless there are no others."""
        mixed = [group for group in groups if not group.flat]
        return mixed if mixed and self._config.rollouts.refill_groups else groups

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
        settings, tasks = self._config.rollouts, step.tasks
        limit = self._config.generator.max_new_tokens
        groups: list[Group] = []
        while tasks:
            # The slot tells apart two groups of one task in one step.
            named = [(f"{number}/{slot}", task) for slot, task in enumerate(tasks, len(groups))]
            # In step, a strict run repeats exactly; apart, no group waits for another.
            parties = [[each] for each in named] if settings.max_staleness else [named]
            played = await together(
                self._player.play(party, lambda change: self._announce(step, change))
                for party in parties
            )
            groups += [credit_group(group, settings, limit) for party in played for group in party]
            missing = len(step.tasks) - sum(not group.flat for group in groups)
            count = min(missing, len(step.tasks) + settings.refill_groups - len(groups))
            tasks = self._order.take(count) if count else []
        return groups

    def _announce(self, step: _Step, change: int) -> None:
        step.writing += change
        if step is self._awaited:
            self._on_phase("generate" if step.writing else "score")
