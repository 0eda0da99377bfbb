"""The Scorer as an actor, and the controller's handle on it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from monarch.actor import concurrent_endpoint, endpoint

from rl.config.root import Config
from rl.errors import ActorLost, ScorerFault
from rl.problem import Problem
from rl.runtime.gpu_owner import GpuOwner
from rl.runtime.mesh import Mesh
from rl.runtime.out_of_memory import naming_remedies
from rl.runtime.process import RoleActor
from rl.runtime.supervision import Supervised, Work, supervised
from rl.tasks.kernels import Subject, id_of
from rl.tasks.loading import Section
from rl.tasks.protocol import prompt_digest
from rl.types import Reply, Verdict


class ScorerActor(RoleActor):
    @endpoint
    async def start(self, config: Config, gpus: int, locks: Path | None, section: Section) -> int:
        """`locks` is the GpuOwner's folder, where a GPU is shared. Returns the worker count."""
        from rl.scoring.scorer import Scorer

        turn = GpuOwner(locks).scorer_turn if locks else None
        self.scorer = Scorer(config, range(gpus), turn, section)
        self.threads = ThreadPoolExecutor(self.scorer.workers)
        return self.scorer.workers

    @endpoint
    async def unfit(self, problems: Mapping[str, Problem]) -> dict[str, list[str]]:
        with naming_remedies("scorer", "work"):
            return self.scorer.unfit(problems)

    @endpoint
    async def prompts(self) -> dict[str, str]:
        return {id: prompt_digest(task) for id, task in self.scorer._own_tasks.items()}

    @concurrent_endpoint
    async def score(self, subject: Subject, reply: Reply) -> Verdict:
        with naming_remedies("scorer", "work"):
            return await asyncio.wrap_future(self.threads.submit(self.scorer.score, subject, reply))

    @endpoint
    async def close(self) -> None:
        self.scorer.close()


class ScorerHandle:
    def __init__(self, mesh: Mesh | Supervised, workers: int) -> None:
        self._role, self._capacity = supervised(mesh), 2 * workers
        # The queue is kept here, so that a call's deadline does not count its wait in line.
        self._places = asyncio.Semaphore(self._capacity)
        self._clearing = asyncio.Lock()
        self._suspects, self._no_suspects = 0, asyncio.Event()
        self._no_suspects.set()

    @property
    def mesh(self) -> Mesh:
        return self._role.mesh

    async def unfit(self, problems: Mapping[str, Problem]) -> dict[str, list[str]]:
        return await self._role.redo(lambda mesh: mesh.call(0, "unfit", problems))

    async def prompts(self) -> dict[str, str]:
        """A digest for each task that `tasks.factory` made there."""
        return await self._role.redo(lambda mesh: mesh.call(0, "prompts"))

    async def score(self, subject: Subject, reply: Reply) -> Verdict:
        def work(mesh: Mesh) -> Awaitable[Verdict]:
            return mesh.call(0, "score", subject, reply)

        # New replies wait for those that have met a loss. Otherwise deadly ones could take turns,
        # and use up the restarts before one of them is known.
        while True:
            await self._no_suspects.wait()
            async with self._places:
                await self._role.ready()
                if self._suspects:
                    continue
                try:
                    return await self._role.attempt(work)
                except ActorLost:
                    break
        self._suspects += 1
        self._no_suspects.clear()
        try:
            return await self._score_again(subject, work)
        finally:
            self._suspects -= 1
            if not self._suspects:
                self._no_suspects.set()

    async def _score_again(self, subject: Subject, work: Work[Verdict]) -> Verdict:
        """Beside the other suspects. After a second loss alone, to see whether it is the cause."""
        async with self._places:
            await self._role.ready()
            if not self._clearing.locked():
                with contextlib.suppress(ActorLost):
                    return await self._role.attempt(work)
        async with self._alone():
            try:
                return await self._role.attempt(work)
            except ActorLost as loss:
                # The cause is known. Neither the restarts so far count, nor the one now under way.
                self._role.forgive()
                await self._role.ready()
                self._role.forgive()
                raise ScorerFault(
                    f"a reply to {id_of(subject)} brings it down each time: {loss}"
                ) from None

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        async with self._clearing, contextlib.AsyncExitStack() as places:
            for _ in range(self._capacity):
                await places.enter_async_context(self._places)
            yield
