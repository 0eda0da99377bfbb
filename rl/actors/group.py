"""Starts the actors of a run side by side, replaces lost ones, and stops them whatever happens."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from functools import cached_property, partial
from pathlib import Path

from rl.actors.generator import GeneratorActor
from rl.actors.generator_handle import GeneratorHandle
from rl.actors.reference_model import ReferenceActor, ReferenceHandle
from rl.actors.scorer import ScorerActor, ScorerHandle
from rl.actors.sync_handle import SyncHandle
from rl.actors.trainer import TrainerActor, TrainerHandle
from rl.config.root import Config
from rl.errors import KernelsmithError, TrainerLost
from rl.models.setup import ModelSetup
from rl.run_folder.durable import unused_path
from rl.run_folder.progress import Progress
from rl.run_folder.timeline import Timeline
from rl.runtime.gpu_owner import GpuOwner
from rl.runtime.launcher import Launcher, open_launcher
from rl.runtime.mesh import Processes, Turn, call_all, together
from rl.runtime.monarch_mesh import STOP_SECONDS
from rl.runtime.placement import Placement, Role
from rl.runtime.process import RoleActor
from rl.runtime.supervision import Supervisor
from rl.runtime.timed_mesh import TimedMesh
from rl.tasks.loading import Section

ACTORS: Mapping[Role, type[RoleActor]] = {
    "generator": GeneratorActor,
    "trainer": TrainerActor,
    "reference": ReferenceActor,
    "scorer": ScorerActor,
}


class ActorGroup:
    """The controller's handle on each role that was started."""

    def __init__(
        self,
        config: Config,
        placement: Placement,
        launcher: Launcher,
        warn: Callable[[str], None] | None = None,
        timeline: Timeline | None = None,
        section: Section = "tasks",
    ) -> None:
        self._timeline, self._section = timeline, section
        self._config, self._placement, self._launcher = config, placement, launcher
        self._scratch = launcher.scratch
        self._warn = warn or Progress(stderr=True).warn
        self._roles: dict[Role, Supervisor] = {}
        self._scorer_workers = self._furthest_step = 0

    async def load(self, setup: ModelSetup | None) -> None:
        """Have every rank load what it holds. A Scorer alone needs no model."""

        async def supervise(role: Role) -> None:
            mesh, replace = await self._load(role, setup), partial(self._replace, role, setup)
            self._roles[role] = Supervisor(role, mesh, replace, self._config.run, self._warn)

        await together(supervise(role) for role in self._placement.ranks)

    @cached_property
    def generator(self) -> GeneratorHandle:
        config, placement = self._config, self._placement
        strict = "trainer" in placement.ranks and not config.rollouts.max_staleness
        return GeneratorHandle(
            self._roles["generator"],
            config.generator.tp,
            self._turn("generator"),
            repeatable=strict and placement.device == "cpu",
        )

    @cached_property
    def scorer(self) -> ScorerHandle:
        return ScorerHandle(self._roles["scorer"], self._scorer_workers)

    @cached_property
    def reference(self) -> ReferenceHandle:
        return ReferenceHandle(self._roles.get("reference"), self._turn("reference"))

    @cached_property
    def trainer(self) -> TrainerHandle:
        return TrainerHandle(self._roles["trainer"], self._turn("trainer"))

    @cached_property
    def sync(self) -> SyncHandle:
        turn = self._turn("trainer", "generator")
        config = self._config
        return SyncHandle(
            config.sync,
            self.trainer,
            self.generator,
            turn,
            self._warn,
            in_flight_updates=config.rollouts.in_flight_updates,
        )

    def finished_step(self, step: int) -> None:
        """Only a step that the run had not reached before gives the roles their restarts back."""
        if step > self._furthest_step:
            self._furthest_step = step
            for role in self._roles.values():
                role.forgive()

    async def replace_trainer(self, loss: TrainerLost) -> None:
        """The new Trainer has the model's first weights, and the Generator none.

        The Generator goes too: it may be stuck in a sync, or keep the dead Trainer's GPU memory
        mapped. The two start side by side, so that this costs little time."""
        self.generator.reset()
        await self._roles["generator"].cancel_restart()
        await together(
            [self._roles["trainer"].restart(loss), self._roles["generator"].restart(None)]
        )
        self.trainer.version = 0

    async def close(self, finished: bool) -> None:
        for supervisor in self._roles.values():
            await supervisor.cancel_restart()
        # The Generator lets go of the Trainer's memory first. After a failure only the Scorer is
        # asked, as it has scratch folders to remove and the others may be stuck.
        for role in ("generator", "trainer", "scorer") if finished else ("scorer",):
            if role in self._roles:
                with contextlib.suppress(KernelsmithError, TimeoutError):
                    async with asyncio.timeout(STOP_SECONDS):
                        await call_all(self._roles[role].mesh, "close")

    async def _load(self, role: Role, setup: ModelSetup | None) -> Processes:
        config, placement = self._config, self._placement
        spawned = await self._launcher.spawn(role)
        mesh = TimedMesh(spawned.mesh, role, self._timeline) if self._timeline else spawned.mesh
        if role == "scorer":
            locks = self._scratch if placement.shares_gpu(role) else None
            self._scorer_workers = await mesh.call(
                0, "start", config, len(placement.gpus[role]), locks, self._section
            )
        else:
            await together(
                mesh.call(each.index, "start", each, config, setup) for each in spawned.contexts
            )
        return mesh

    async def _replace(self, role: Role, setup: ModelSetup | None) -> Processes:
        # Unlike at the first start, the Scorer may be timing a kernel by now.
        async with self._turn(role)():
            mesh = await self._load(role, setup)
        if role == "generator":
            await self.generator.restore_weights(mesh)
        return mesh

    def _turn(self, *roles: Role) -> Turn:
        started = (role for role in roles if role in self._placement.ranks)
        shared = any(self._placement.meets_scorer(role) for role in started)
        return GpuOwner(self._scratch).model_turn if shared else contextlib.nullcontext


@contextlib.asynccontextmanager
async def start_actor_group(
    config: Config,
    setup: ModelSetup | None,
    placement: Placement,
    logs: Path | None,
    actors: Mapping[Role, type[RoleActor]] = ACTORS,
    warn: Callable[[str], None] | None = None,
    section: Section = "tasks",
) -> AsyncIterator[ActorGroup]:
    """`section` says which tasks of `tasks.factory` the Scorer is to make."""
    async with open_launcher(config, placement, logs, actors, setup, section) as launcher:
        wanted = logs if config.logging.timeline else None
        timeline = Timeline(unused_path(wanted, "timeline-{}.json")) if wanted else None
        roles, finished = ActorGroup(config, placement, launcher, warn, timeline, section), False
        try:
            await roles.load(setup)
            yield roles
            finished = True
        finally:
            await roles.close(finished)
