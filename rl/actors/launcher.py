"""Where and how the processes of a role are spawned."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rl.actors.mesh import Processes
from rl.actors.monarch_mesh import MonarchMesh
from rl.actors.placement import Placement, Role
from rl.actors.process import RoleActor
from rl.actors.rank import RankContext, plan_ranks
from rl.config.root import Config


@dataclass(frozen=True)
class Spawned:
    """A role's processes, which answer calls and have loaded nothing yet."""

    mesh: Processes
    contexts: list[RankContext]


class Launcher(Protocol):
    scratch: Path
    """A folder that lasts as long as the launcher, for the locks of a shared GPU."""

    async def spawn(self, role: Role) -> Spawned:
        """Ends the role's earlier processes, if any. Raises ActorLost if the new ones cannot be
        reached, and may then be called again."""


class _MonarchLauncher:
    def __init__(
        self,
        config: Config,
        placement: Placement,
        logs: Path | None,
        actors: Mapping[Role, type[RoleActor]],
        scratch: Path,
    ) -> None:
        self._config, self._placement, self._logs, self._actors = config, placement, logs, actors
        self.scratch = scratch
        self._meshes: dict[Role, MonarchMesh] = {}

    async def spawn(self, role: Role) -> Spawned:
        if role in self._meshes:
            await self._meshes[role].stop()
        # A store that dead ranks have written to would hand their addresses to the new ones.
        stores = Path(tempfile.mkdtemp(prefix=f"{role}-", dir=self.scratch))
        plans = plan_ranks(self._config, self._placement, role, stores)
        mesh = self._meshes[role] = MonarchMesh(
            role,
            self._actors[role],
            [variables for _, variables in plans],
            self._config.run.call_timeout,
            # The Scorer keeps the terminal: it says little, and only what the user must see.
            None if role == "scorer" else self._logs,
        )
        await mesh.attach()
        return Spawned(mesh, [context for context, _ in plans])

    async def stop(self) -> None:
        await asyncio.gather(*(mesh.stop() for mesh in self._meshes.values()))


@contextlib.asynccontextmanager
async def open_launcher(
    config: Config, placement: Placement, logs: Path | None, actors: Mapping[Role, type[RoleActor]]
) -> AsyncIterator[Launcher]:
    """No process that the launcher spawned outlives the block."""
    with tempfile.TemporaryDirectory(prefix="kernelsmith-", ignore_cleanup_errors=True) as scratch:
        launcher = _MonarchLauncher(config, placement, logs, actors, Path(scratch))
        try:
            yield launcher
        finally:
            await launcher.stop()
