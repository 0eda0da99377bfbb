"""A role's ranks as Monarch processes."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import monarch.actor
import psutil
from monarch._rust_bindings.monarch_hyperactor.config import reload_config_from_env
from monarch._rust_bindings.monarch_hyperactor.host_mesh import BootstrapCommand
from monarch._rust_bindings.monarch_hyperactor.supervision import SupervisionError
from monarch.actor import Actor, ActorError, HostMesh, ProcMesh, default_bootstrap_cmd, this_host

from rl.errors import ActorLost, KernelsmithError, RunError
from rl.runtime.mesh import together
from rl.runtime.process import ProcessActor, RoleActor

STOP_SECONDS = 5.0
PING_SECONDS = 30.0

# Monarch looks for dead processes every 10 seconds, and has only this variable to change that.
os.environ.setdefault("HYPERACTOR_MESH_SUPERVISION_POLL_FREQUENCY", "1s")
reload_config_from_env()


def ignore_faults() -> None:
    """A dead process fails its next call, with its role named; Monarch's default would
    interrupt the controller wherever it stands."""
    monarch.actor.unhandled_fault_hook = lambda failure: None


def spawn_ranks(host: HostMesh, name: str, commands: Sequence[BootstrapCommand]) -> ProcMesh:
    return host.spawn_procs(
        per_host={"ranks": len(commands)},
        name=name,
        bootstrap_command=lambda point: commands[point["ranks"]],
    )


async def stop_processes(processes: ProcMesh) -> None:
    with contextlib.suppress(TimeoutError, SupervisionError, RuntimeError, ValueError):
        async with asyncio.timeout(STOP_SECONDS):
            await processes.stop()


class MonarchMesh:
    """On this machine. Monarch has the system kill them when the controller dies."""

    def __init__(
        self,
        role: str,
        actor: type[RoleActor],
        environments: Sequence[Mapping[str, str]],
        timeout: float,
        logs: Path | None = None,
    ) -> None:
        ignore_faults()
        self.role, self.size = role, len(environments)
        self.timeout, self._logs = timeout, logs
        self._processes = self._start(environments)
        self._actor = actor
        self._keepers = self._spawn("process", ProcessActor)
        self._ranks: list[Any] = []
        self._stopped = False
        self.pids: list[int] = []

    async def attach(self) -> None:
        self.pids = await together(
            self._call(self._keepers, rank, "attach", (self._log(rank),), self.timeout)
            for rank in range(self.size)
        )
        # Only now, so that a process can be killed during the seconds that its imports take.
        self._ranks = self._spawn(self.role, self._actor)

    async def watch_plugins(self, code: frozenset[Path], run: Path, since: int) -> None:
        await together(
            self._call(self._keepers, rank, "watch_plugins", (code, run, since), self.timeout)
            for rank in range(self.size)
        )

    async def call(self, rank: int, endpoint: str, *arguments: Any) -> Any:
        return await self._call(self._ranks, rank, endpoint, arguments, self.timeout)

    async def check(self) -> None:
        seconds = min(self.timeout, PING_SECONDS)
        await together(
            self._call(self._keepers, rank, "ping", (), seconds) for rank in range(self.size)
        )

    async def stop(self) -> None:
        """Ranks hold nothing that is not saved, and may be stuck in a collective: kill them."""
        if self._stopped:
            return
        self._stopped = True  # The system may give these pids to other processes.
        self._kill()
        await asyncio.gather(*map(stop_processes, self._processes))

    def _start(self, environments: Sequence[Mapping[str, str]]) -> list[ProcMesh]:
        """A mesh of equally many ranks for each host."""
        commands = [default_bootstrap_cmd().with_env(dict(each)) for each in environments]
        return [spawn_ranks(this_host(), self.role, commands)]

    def _kill(self) -> None:
        for pid in self.pids:
            # Monarch makes each process the leader of a group, which holds its children too.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)

    def _has_ended(self, rank: int) -> bool:
        return bool(self.pids) and not psutil.pid_exists(self.pids[rank])

    def _who(self, rank: int) -> str:
        return f"the {self.role}" + (f" (rank {rank})" if self.size > 1 else "")

    def _spawn(self, name: str, actor: type[Actor]) -> list[Any]:
        meshes = [processes.spawn(name, actor) for processes in self._processes]
        on_each = range(self.size // len(meshes))
        return [actors.slice(ranks=rank) for actors in meshes for rank in on_each]

    async def _call(
        self,
        actors: Sequence[Any],
        rank: int,
        endpoint: str,
        arguments: Sequence[Any],
        seconds: float,
    ) -> Any:
        who = self._who(rank)
        log = f" Its log is {self._log(rank)}." if self._logs else ""
        if self._stopped:
            raise ActorLost(f"{who} was stopped before {endpoint}.")
        try:
            async with asyncio.timeout(seconds) as deadline:
                watch = asyncio.create_task(self._expire_once_ended(rank, deadline))
                try:
                    # Of one rank, the same as `call_one`, which leaks 1 KB a call in Monarch 0.7.
                    return await getattr(actors[rank], endpoint).choose(*arguments)
                finally:
                    watch.cancel()
        except ActorError as error:
            if isinstance(error.exception, KernelsmithError):
                raise error.exception from None
            cause = f"{type(error.exception).__name__}: {error.exception}"
            trace = error.exception_formatted.rstrip()
            raise RunError(f"{who} failed in {endpoint}: {cause}\n\n{trace}") from None
        except SupervisionError as error:
            cause = str(error).strip().splitlines()[-1].strip()
            raise ActorLost(f"{who} died in {endpoint}: {cause}.{log}") from None
        except ValueError as error:
            if "error spawning" not in str(error):
                raise
            raise ActorLost(f"{who} did not start: {str(error).splitlines()[0]}.") from None
        except TimeoutError:
            if self._has_ended(rank):
                raise ActorLost(f"{who} died in {endpoint}: its process has ended.{log}") from None
            setting = "run.call_timeout = " if seconds == self.timeout else ""
            raise ActorLost(
                f"{who} did not answer {endpoint} within {setting}{seconds:g} seconds.{log}"
            ) from None

    async def _expire_once_ended(self, rank: int, deadline: asyncio.Timeout) -> None:
        """Monarch takes 30 seconds over a process that was still on its way out when it looked,
        and one with a CUDA context is slow to go."""
        while not self._has_ended(rank):
            await asyncio.sleep(1)
        await asyncio.sleep(2)  # Monarch's own report is better: it has the exit code.
        if not deadline.expired():
            deadline.reschedule(asyncio.get_running_loop().time())

    def _log(self, rank: int) -> Path | None:
        return self._logs / f"{self.role}-{rank}.log" if self._logs else None
