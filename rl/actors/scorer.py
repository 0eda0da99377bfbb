"""The Scorer as an actor, and the controller's handle on it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from monarch.actor import concurrent_endpoint, endpoint

from rl.actors.gpu_owner import GpuOwner
from rl.actors.mesh import Mesh
from rl.actors.process import RoleActor
from rl.config.root import Config
from rl.types import Reply, Verdict


class ScorerActor(RoleActor):
    @endpoint
    async def start(self, config: Config, gpus: int, locks: Path | None) -> int:
        """`locks` is the GpuOwner's folder, where a GPU is shared. Returns the worker count."""
        from rl.tasks.scorer import Scorer

        self.scorer = Scorer(config, range(gpus), GpuOwner(locks).scorer_turn if locks else None)
        self.threads = ThreadPoolExecutor(self.scorer.workers)
        return self.scorer.workers

    @endpoint
    async def unfit_tasks(self) -> dict[str, list[str]]:
        return self.scorer.unfit_tasks()

    @concurrent_endpoint
    async def score(self, task_id: str, reply: Reply) -> Verdict:
        return await asyncio.wrap_future(self.threads.submit(self.scorer.score, task_id, reply))

    @endpoint
    async def close(self) -> None:
        self.scorer.close()


class ScorerHandle:
    def __init__(self, mesh: Mesh, workers: int) -> None:
        self.mesh = mesh
        # The queue is kept here, so that a call's deadline does not count its wait in line.
        self._places = asyncio.Semaphore(2 * workers)

    async def unfit_tasks(self) -> dict[str, list[str]]:
        return await self.mesh.call(0, "unfit_tasks")

    async def score(self, task_id: str, reply: Reply) -> Verdict:
        async with self._places:
            return await self.mesh.call(0, "score", task_id, reply)
