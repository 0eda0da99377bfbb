"""Keeps a step's episodes in flight: each reply is scored as soon as it is written."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from rl.actors.generator_handle import GeneratorHandle
from rl.actors.mesh import together
from rl.actors.scorer import ScorerHandle
from rl.errors import RunError, ScorerFault
from rl.preflight import Plan
from rl.seeds import derive_seed
from rl.tasks.order import TaskOrder
from rl.types import Completion, Episode, Group, Reply, Request, Turn


class Rollouts:
    def __init__(
        self,
        plan: Plan,
        task_ids: Sequence[str],
        generator: GeneratorHandle,
        scorer: ScorerHandle,
        on_phase: Callable[[str], None],
    ) -> None:
        self._plan, self._generator, self._scorer = plan, generator, scorer
        self._order = TaskOrder(task_ids, plan.config.run.seed)
        self._on_phase = on_phase

    async def next_batch(self, step: int) -> list[Group]:
        self._on_phase("generate")
        tasks = self._order.take(self._plan.config.run.prompts_per_step)
        replies = [
            self._generator.submit(self._requests(step, slot, task))
            for slot, task in enumerate(tasks)
        ]
        _, *groups = await together(
            [
                self._mark_last_reply([reply for group in replies for reply in group]),
                *(self._group(task, group) for task, group in zip(tasks, replies, strict=True)),
            ]
        )
        if not any(group.episodes for group in groups):
            raise RunError(
                f"the Scorer failed on every reply of step {step}: {groups[0].faults[0]}"
            )
        return groups

    def state_dict(self) -> dict[str, Any]:
        return {"order": self._order.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._order.load_state_dict(state["order"])

    def _requests(self, step: int, slot: int, task: str) -> list[Request]:
        config = self._plan.config
        # The slot tells apart two groups of one task in one step.
        ids = (
            f"{step}/{slot}/{task}/{sample}/0" for sample in range(config.run.samples_per_prompt)
        )
        return [
            Request(
                id=id,
                prompt=self._plan.prompts[task],
                seed=derive_seed(config.run.seed, "sample", id),
                max_new_tokens=config.generator.max_new_tokens,
                temperature=config.generator.temperature,
            )
            for id in ids
        ]

    async def _mark_last_reply(self, replies: list[asyncio.Future[Completion]]) -> Any:
        await asyncio.wait(replies)
        self._on_phase("score")

    async def _group(self, task: str, replies: Sequence[Awaitable[Completion]]) -> Group:
        results = await together(
            self._episode(task, sample, reply) for sample, reply in enumerate(replies)
        )
        episodes = [result for result in results if isinstance(result, Episode)]
        return Group(task, episodes, [result for result in results if isinstance(result, str)])

    async def _episode(
        self, task: str, sample: int, written: Awaitable[Completion]
    ) -> Episode | str:
        """The episode, or why the Scorer itself could not judge it."""
        completion = await written
        reply = Reply(
            self._plan.chat.decode(completion.tokens),
            cut_off=completion.finish_reason == "length",
            seed=derive_seed(self._plan.config.run.seed, "score", completion.id),
        )
        try:
            verdict = await self._scorer.score(task, reply)
        except ScorerFault as fault:
            return str(fault)
        return Episode(task, sample, [Turn(self._plan.prompts[task], completion, reply, verdict)])
