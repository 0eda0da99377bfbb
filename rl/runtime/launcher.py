"""Where and how the processes of a role are spawned."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rl.config.root import Config
from rl.models.setup import ModelSetup
from rl.paths import user_path
from rl.run_folder.folder import start_of
from rl.run_folder.opened_files import OPENED, plugin_code
from rl.runtime.cluster.hosts import Hosts, open_hosts
from rl.runtime.cluster.settings import check_network_trusted
from rl.runtime.cluster.tether import Tether
from rl.runtime.cluster.transport import start_monarch
from rl.runtime.mesh import Processes
from rl.runtime.monarch_mesh import MonarchMesh
from rl.runtime.placement import Placement, Role
from rl.runtime.process import RoleActor
from rl.runtime.rank import RankContext, plan_ranks
from rl.runtime.remote_mesh import RemoteMesh
from rl.runtime.scorer_pool import ScorerPool
from rl.tasks.loading import Section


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
        hosts: Hosts | None,
    ) -> None:
        self._config, self._placement, self._logs, self._actors = config, placement, logs, actors
        self.scratch, self._hosts = scratch, hosts
        self._meshes: dict[Role, MonarchMesh] = {}

    async def spawn(self, role: Role) -> Spawned:
        hosts, names = self._hosts, self._placement.remote.get(role, ())
        if role in self._meshes:
            await self._meshes[role].stop()
            if hosts:
                await hosts.reach.wait_for(names)
        # A store that dead ranks have written to would hand their addresses to the new ones.
        stores = Path(tempfile.mkdtemp(prefix=f"{role}-", dir=self.scratch))
        machines = hosts.machines if hosts else None
        plans = plan_ranks(self._config, self._placement, role, stores, machines)
        common = (
            role,
            self._actors[role],
            [each for _, each in plans],
            self._config.run.call_timeout,
        )
        mesh: MonarchMesh
        if hosts and names:
            workers = {name: hosts.workers[name] for name in names}
            mesh = RemoteMesh(*common, self._logs, workers, Tether(stores))
        else:
            # The Scorer keeps the terminal: it says little, and only what the user must see.
            mesh = MonarchMesh(*common, None if role == "scorer" else self._logs)
        self._meshes[role] = mesh
        await mesh.attach()
        # Only a training run with plug-ins keeps this list.
        if role in ("scorer", "trainer") and self._logs and (self._logs.parent / OPENED).exists():
            run = self._logs.parent
            await mesh.watch_plugins(plugin_code(self._config), run, start_of(run))
        pooled = role == "scorer" and mesh.size > 1
        return Spawned(ScorerPool(mesh) if pooled else mesh, [context for context, _ in plans])

    async def stop(self) -> None:
        await asyncio.gather(*(mesh.stop() for mesh in self._meshes.values()))


@contextlib.asynccontextmanager
async def open_launcher(
    config: Config,
    placement: Placement,
    logs: Path | None,
    actors: Mapping[Role, type[RoleActor]],
    setup: ModelSetup | None = None,
    section: Section = "tasks",
) -> AsyncIterator[Launcher]:
    """No process that the launcher spawned outlives the block. Other hosts are checked for the
    model `setup`, and for the user's own tasks of `section`."""
    check_network_trusted(config, placement)
    start_monarch(config)
    shared = config.sync.rendezvous_dir if placement.remote else None
    async with contextlib.AsyncExitStack() as stack:
        parent = user_path(shared).absolute() if shared else None
        folder = tempfile.TemporaryDirectory(
            prefix="kernelsmith-", dir=parent, ignore_cleanup_errors=True
        )
        scratch, hosts = Path(stack.enter_context(folder)), None
        if placement.remote:
            opened = open_hosts(config, placement, setup, scratch, logs, section)
            hosts = await stack.enter_async_context(opened)
        launcher = _MonarchLauncher(config, placement, logs, actors, scratch, hosts)
        stack.push_async_callback(launcher.stop)
        yield launcher
