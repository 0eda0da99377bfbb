"""Starts the actors of a run side by side, and stops them whatever happens."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rl.actors.generator import GeneratorActor
from rl.actors.generator_handle import GeneratorHandle
from rl.actors.gpu_owner import GpuOwner
from rl.actors.mesh import Mesh, Turn, call_all, together
from rl.actors.monarch_mesh import STOP_SECONDS, MonarchMesh
from rl.actors.placement import Placement, Role
from rl.actors.process import RoleActor
from rl.actors.rank import plan_ranks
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


@dataclass(frozen=True)
class Team:
    generator: GeneratorHandle
    scorer: ScorerHandle
    reference: ReferenceHandle
    trainer: TrainerHandle
    sync: SyncHandle


@contextlib.asynccontextmanager
async def start_team(
    config: Config,
    setup: ModelSetup,
    placement: Placement,
    logs: Path | None,
    actors: Mapping[Role, type[RoleActor]] = ACTORS,
) -> AsyncIterator[Team]:
    meshes: dict[Role, MonarchMesh] = {}
    finished = False
    with tempfile.TemporaryDirectory(prefix="kernelsmith-", ignore_cleanup_errors=True) as scratch:
        try:
            for role in placement.ranks:
                plans = plan_ranks(config, placement, role, Path(scratch))
                # The Scorer keeps the terminal: it says little, and only what the user must see.
                meshes[role] = MonarchMesh(
                    role,
                    actors[role],
                    [variables for _, variables in plans],
                    config.run.call_timeout,
                    None if role == "scorer" else logs,
                )
            await together(mesh.attach() for mesh in meshes.values())
            yield await assemble_team(config, setup, placement, meshes, Path(scratch))
            finished = True
        finally:
            await _stop(meshes, finished)


async def assemble_team(
    config: Config,
    setup: ModelSetup,
    placement: Placement,
    meshes: Mapping[Role, Mesh],
    scratch: Path,
) -> Team:
    """Have every rank load what it holds, and wrap the meshes in their handles."""
    owner = GpuOwner(scratch)

    def turn(*roles: Role) -> Turn:
        shared = any(placement.meets_scorer(role) for role in roles if role in meshes)
        return owner.model_turn if shared else contextlib.nullcontext

    locks = scratch if placement.shares_gpu("scorer") else None
    starts = [meshes["scorer"].call(0, "start", config, len(placement.gpus["scorer"]), locks)]
    for role, mesh in meshes.items():
        if role != "scorer":
            for context, _ in plan_ranks(config, placement, role, scratch):
                starts.append(mesh.call(context.index, "start", context, config, setup))
    workers, *_ = await together(starts)
    generator = GeneratorHandle(meshes["generator"], config.generator.tp, turn("generator"))
    return Team(
        generator=generator,
        scorer=ScorerHandle(meshes["scorer"], workers),
        reference=ReferenceHandle(meshes.get("reference"), turn("reference")),
        trainer=TrainerHandle(meshes["trainer"], turn("trainer")),
        sync=SyncHandle(config, meshes["trainer"], generator, turn("trainer", "generator")),
    )


async def _stop(meshes: Mapping[Role, MonarchMesh], finished: bool) -> None:
    # The Generator lets go of the Trainer's memory first. After a failure only the Scorer is
    # asked, as it has scratch folders to remove and the others may be stuck.
    for role in ("generator", "trainer", "scorer") if finished else ("scorer",):
        if role in meshes:
            with contextlib.suppress(KernelsmithError, TimeoutError):
                async with asyncio.timeout(STOP_SECONDS):
                    await call_all(meshes[role], "close")
    await asyncio.gather(*(mesh.stop() for mesh in meshes.values()))
