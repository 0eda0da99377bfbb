"""The controller's handle on the weight sync, whichever processes are at its two ends."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial

from rl.actors.generator_handle import GeneratorHandle
from rl.actors.trainer import TrainerHandle
from rl.config.sync import SyncConfig
from rl.errors import ActorLost, TrainerLost
from rl.runtime.mesh import Mesh, Turn, call_all
from rl.sync.calls import Describe, SyncError
from rl.sync.coordinator import SyncReport, WeightSync

# Of a sync that fails while both sides live, as it does when the link between them drops.
ATTEMPTS = 3


class SyncHandle:
    """Moves the Trainer's weights to the Generator."""

    def __init__(
        self,
        settings: SyncConfig,
        trainer: TrainerHandle,
        generator: GeneratorHandle,
        turn: Turn,
        warn: Callable[[str], None] = lambda _: None,
        in_flight_updates: bool = False,
    ) -> None:
        self._settings, self._trainer, self._generator = settings, trainer, generator
        self._turn, self._warn = turn, warn
        self._quiet = generator.paused if in_flight_updates else generator.drained
        self._bound: tuple[Mesh, Mesh, WeightSync] | None = None

    async def publish(
        self, version: int, on_phase: Callable[[str], None] = lambda _: None
    ) -> SyncReport:
        on_phase("generate")  # The replies in flight, or only the call under way, finish first.
        async with self._quiet():
            on_phase("sync")
            report = await self._generator.role.redo(partial(self._send, version=version))
            self._generator.weights_changed(restore=self._send)
            return report

    async def _send(self, receivers: Mesh, version: int | None = None) -> SyncReport:
        """By default as the Trainer's own version, which may have moved on since the last sync."""
        async with self._trainer.unchanging, self._turn():
            version = self._trainer.version if version is None else version
            if version is None:
                raise TrainerLost("the trainer failed in the middle of an update.")
            failures = 0
            while True:
                try:
                    return await self._sync(receivers).publish(version)
                except SyncError as error:
                    await self._trainer.role.attempt(partial(self._hear_from, "trainer"))
                    await self._hear_from("generator", receivers)
                    if (failures := failures + 1) == ATTEMPTS:
                        raise
                    self._warn(f"{' '.join(str(error).split())} Trying again.")

    def _sync(self, receivers: Mesh) -> WeightSync:
        """New processes get a new one, which connects its transport afresh."""
        meshes = self._trainer.mesh, receivers
        if self._bound is None or self._bound[:2] != meshes:
            sending, receiving = (
                [partial(mesh.call, rank, "sync") for rank in range(mesh.size)] for mesh in meshes
            )
            self._bound = *meshes, WeightSync(sending, receiving, self._settings)
        return self._bound[2]

    async def _hear_from(self, role: str, mesh: Mesh) -> None:
        """Raises ActorLost if a rank is dead, or still stuck in the sync that failed."""
        deadline = self._settings.deadline
        try:
            with contextlib.suppress(SyncError):
                async with asyncio.timeout(deadline):
                    await call_all(mesh, "sync", Describe())
        except TimeoutError:
            raise ActorLost(
                f"the {role} did not answer sync within sync.deadline = {deadline:g} seconds."
            ) from None
