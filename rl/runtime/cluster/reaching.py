"""Waits for hosts that are out of reach, and tells when waiting is of no use."""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from monarch._rust_bindings.monarch_hyperactor.supervision import SupervisionError

from rl.errors import RunError
from rl.runtime.cluster.allocation import Worker, in_background, knock
from rl.runtime.cluster.tether import Tether
from rl.runtime.mesh import together
from rl.runtime.monarch_mesh import stop_processes

# After an outage TCP may wait two minutes, in each direction, to send what Monarch has queued.
SILENT_SECONDS = 240.0
TRIAL_SECONDS = 30.0
KNOCK_SECONDS = 1.0


class Reach:
    def __init__(self, workers: Mapping[str, Worker], scratch: Path, patience: float) -> None:
        self._workers, self._scratch, self._patience = workers, scratch, patience
        self._given_up: dict[str, str] = {}

    async def wait_for(self, names: Iterable[str]) -> None:
        """Until each can start a process. Raises RunError for one that never will."""
        await together(self._wait_for(name) for name in names)

    async def _wait_for(self, name: str) -> None:
        if name not in self._given_up and (cause := await self._obstacle(self._workers[name])):
            address = self._workers[name].address[0]
            self._given_up[name] = f"host {name}{f' ({address})' * (address != name)} {cause}."
        if name in self._given_up:
            raise RunError(f"{self._given_up[name]} The same command resumes the run.")

    async def _obstacle(self, worker: Worker) -> str | None:
        now = asyncio.get_running_loop().time
        start = last_miss = now()
        while True:
            if error := await in_background(lambda: knock(worker.address)):
                last_miss = now()
            elif await self._starts_a_process(worker):
                return None
            if isinstance(error, ConnectionRefusedError):
                return "has no worker any more"
            if error and last_miss - start > self._patience:
                return f"has been out of reach for cluster.patience = {self._patience:g} seconds"
            if now() - last_miss > SILENT_SECONDS:
                # Monarch cannot join a new worker at the address of an old one.
                return "has a worker that does not answer this run, as after a reboot"
            await asyncio.sleep(KNOCK_SECONDS)

    async def _starts_a_process(self, worker: Worker) -> bool:
        """Each trial is a new one: a start that was asked for in an outage may never be told."""
        with contextlib.closing(Tether(self._scratch)) as tether:
            process = worker.mesh.spawn_procs(name="trial", bootstrap_command=tether.command({}))
            try:
                async with asyncio.timeout(TRIAL_SECONDS):
                    await process.initialized
            except (SupervisionError, RuntimeError, ValueError, TimeoutError):
                return False
            await stop_processes(process)
            return True
