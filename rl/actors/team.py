"""Starts the actors of a run side by side, and stops them whatever happens."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from functools import cached_property, partial
from pathlib import Path

from rl.actors.generator import GeneratorActor
from rl.actors.generator_handle import GeneratorHandle
from rl.actors.gpu_owner import GpuOwner
from rl.actors.launcher import Launcher, open_launcher
from rl.actors.mesh import Mesh, Turn, call_all, together
from rl.actors.monarch_mesh import STOP_SECONDS
from rl.actors.placement import Placement, Role
from rl.actors.process import RoleActor
from rl.actors.reference_model import ReferenceActor, ReferenceHandle
from rl.actors.scorer import ScorerActor, ScorerHandle
from rl.actors.trainer import TrainerActor, TrainerHandle
from rl.config.root import Config
from rl.errors import KernelsmithError
from rl.models.setup import ModelSetup
from rl.sync.coordinator import SyncReport, WeightSync

ACTORS: Mapping[Role, type[RoleActor]] = {
    "generator": GeneratorActor,
    "trainer": TrainerActor,
    "reference": ReferenceActor,
    "scorer": ScorerActor,
}


class SyncHandle:
    """Moves the Trainer's weights to the Generator."""

    def __init__(
        self, config: Config, trainer: Mesh, generator: GeneratorHandle, turn: Turn
    ) -> None:
        senders, receivers = (
            [partial(mesh.call, rank, "sync") for rank in range(mesh.size)]
            for mesh in (trainer, generator.mesh)
        )
        self._sync = WeightSync(senders, receivers, config.sync)
        self._generator, self._turn = generator, turn

    async def publish(self, version: int) -> SyncReport:
        async with self._generator.drained(), self._turn():
            return await self._sync.publish(version)


class Team:
    """The controller's handle on each role that was started."""

    def __init__(self, config: Config, placement: Placement, launcher: Launcher) -> None:
        self._config, self._placement, self._launcher = config, placement, launcher
        self._scratch = launcher.scratch
        self._meshes: dict[Role, Mesh] = {}
        self._scorer_workers = 0

    async def load(self, setup: ModelSetup | None) -> None:
        """Have every rank load what it holds. A Scorer alone needs no model."""
        await together(self._load(role, setup) for role in self._placement.ranks)

    async def close(self, finished: bool) -> None:
        # The Generator lets go of the Trainer's memory first. After a failure only the Scorer is
        # asked, as it has scratch folders to remove and the others may be stuck.
        for role in ("generator", "trainer", "scorer") if finished else ("scorer",):
            if role in self._meshes and (role != "scorer" or self._scorer_workers):
                with contextlib.suppress(KernelsmithError, TimeoutError):
                    async with asyncio.timeout(STOP_SECONDS):
                        await call_all(self._meshes[role], "close")

    @cached_property
    def generator(self) -> GeneratorHandle:
        mesh, tp = self._meshes["generator"], self._config.generator.tp
        return GeneratorHandle(mesh, tp, self._turn("generator"))

    @cached_property
    def scorer(self) -> ScorerHandle:
        return ScorerHandle(self._meshes["scorer"], self._scorer_workers)

    @cached_property
    def reference(self) -> ReferenceHandle:
        return ReferenceHandle(self._meshes.get("reference"), self._turn("reference"))

    @cached_property
    def trainer(self) -> TrainerHandle:
        return TrainerHandle(self._meshes["trainer"], self._turn("trainer"))

    @cached_property
    def sync(self) -> SyncHandle:
        turn = self._turn("trainer", "generator")
        return SyncHandle(self._config, self._meshes["trainer"], self.generator, turn)

    async def _load(self, role: Role, setup: ModelSetup | None) -> None:
        config, placement = self._config, self._placement
        spawned = await self._launcher.spawn(role)
        mesh = self._meshes[role] = spawned.mesh
        if role == "scorer":
            locks = self._scratch if placement.shares_gpu(role) else None
            self._scorer_workers = await mesh.call(
                0, "start", config, len(placement.gpus[role]), locks
            )
        else:
            await together(
                mesh.call(each.index, "start", each, config, setup) for each in spawned.contexts
            )

    def _turn(self, *roles: Role) -> Turn:
        started = (role for role in roles if role in self._meshes)
        shared = any(self._placement.meets_scorer(role) for role in started)
        return GpuOwner(self._scratch).model_turn if shared else contextlib.nullcontext


@contextlib.asynccontextmanager
async def start_team(
    config: Config,
    setup: ModelSetup | None,
    placement: Placement,
    logs: Path | None,
    actors: Mapping[Role, type[RoleActor]] = ACTORS,
) -> AsyncIterator[Team]:
    async with open_launcher(config, placement, logs, actors) as launcher:
        team, finished = Team(config, placement, launcher), False
        try:
            await team.load(setup)
            yield team
            finished = True
        finally:
            await team.close(finished)
