"""Starts a role again when its processes are lost, and has its work done again."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from rl.config.run import RunConfig
from rl.errors import ActorLost, RunError, TrainerLost
from rl.runtime.mesh import Mesh, Processes

Result = TypeVar("Result")
# Work is handed its mesh, so that all of its calls go to one start of the role.
Work = Callable[[Mesh], Awaitable[Result]]
_LONGEST_PAUSE = 300.0


class Supervised:
    """A role that takes work. This plain kind has one mesh, and a loss of it is the caller's."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh

    async def ready(self) -> None:
        """Waits for a restart that is under way."""

    async def attempt(self, work: Work[Result]) -> Result:
        return await work(self.mesh)

    async def redo(self, work: Work[Result]) -> Result:
        """Attempt `work` for as long as losses can be repaired."""
        return await self.attempt(work)

    def forgive(self) -> None:
        """Gives the role its restarts back."""


def supervised(role: Mesh | Supervised) -> Supervised:
    return role if isinstance(role, Supervised) else Supervised(role)


class Supervisor(Supervised):
    mesh: Processes

    def __init__(
        self,
        role: str,
        mesh: Processes,
        replace: Callable[[], Awaitable[Processes]],
        settings: RunConfig,
        warn: Callable[[str], None],
    ) -> None:
        """`replace` returns new processes that are ready for work."""
        super().__init__(mesh)
        self._role, self._replace, self._settings, self._warn = role, replace, settings, warn
        self._restarts = 0
        self._restarting: asyncio.Task[None] | None = None
        """Kept after a failure, so that all later work meets the same error."""

    async def ready(self) -> None:
        while self._restarting:
            await asyncio.shield(self._restarting)

    async def attempt(self, work: Work[Result]) -> Result:
        """Raises ActorLost with a restart under way, which the next attempt waits for."""
        await self.ready()
        mesh = self.mesh
        try:
            return await work(mesh)
        except RunError as error:
            if not (loss := await _loss_behind(error, mesh)):
                raise
        if self._role == "trainer":
            raise TrainerLost(str(loss))
        if mesh is self.mesh and not self._restarting:
            self._restarting = asyncio.create_task(self.restart(loss))
            # Nobody may be waiting by the time that it fails.
            self._restarting.add_done_callback(lambda task: task.cancelled() or task.exception())
        raise loss

    async def redo(self, work: Work[Result]) -> Result:
        while True:
            with contextlib.suppress(ActorLost):
                return await self.attempt(work)

    async def restart(self, loss: RunError | None) -> None:
        """Without a `loss`, the role goes along with another, and that is not held against it."""
        await self.mesh.stop()
        first = loss
        while True:
            if loss:
                await self._pause(loss, first or loss)
            try:
                self.mesh, self._restarting = await self._replace(), None
                return
            except TrainerLost:
                raise
            except RunError as error:
                # It has loaded before, so any cause may pass: a GPU's memory may come back late.
                loss, first = error, first or error

    async def cancel_restart(self) -> None:
        if task := self._restarting:
            task.cancel()
            await asyncio.wait([task])

    def forgive(self) -> None:
        self._restarts = 0

    async def _pause(self, loss: RunError, first: RunError) -> None:
        limit = self._settings.max_restarts
        if self._restarts >= limit:
            origin = "" if first is loss else f" It was lost because {first}"
            raise RunError(
                f"{loss}\nGiving up, as the {self._role} has had run.max_restarts = {limit} "
                f"restarts with no new step finished.{origin}"
            )
        seconds = min(self._settings.restart_pause * (2**self._restarts - 1), _LONGEST_PAUSE)
        self._restarts += 1
        when = f" in {seconds:g} s" if seconds else ""
        cause = str(loss).partition("\n")[0]
        self._warn(f"{cause} Starting the {self._role} again{when} ({self._restarts} of {limit}).")
        await asyncio.sleep(seconds)


async def _loss_behind(error: RunError, mesh: Processes) -> ActorLost | None:
    """A dead rank's peers may fail in a collective before the death itself is reported."""
    if isinstance(error, ActorLost):
        return error
    if mesh.size > 1 and not isinstance(error, TrainerLost):
        try:
            await mesh.check()
        except ActorLost as loss:
            return loss
    return None
