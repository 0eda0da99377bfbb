"""A role's processes, with each call to them drawn on the run's timeline."""

from typing import Any

from rl.run_folder.timeline import Timeline
from rl.runtime.mesh import Processes


class TimedMesh:
    def __init__(self, mesh: Processes, role: str, timeline: Timeline) -> None:
        self._mesh, self._role, self._timeline = mesh, role, timeline
        self.size = mesh.size

    async def call(self, rank: int, endpoint: str, *arguments: Any) -> Any:
        name = f"sync: {type(arguments[0]).__name__.lower()}" if endpoint == "sync" else endpoint
        with self._timeline.span(f"{self._role} {rank}", name):
            return await self._mesh.call(rank, endpoint, *arguments)

    async def check(self) -> None:
        await self._mesh.check()

    async def stop(self) -> None:
        await self._mesh.stop()
