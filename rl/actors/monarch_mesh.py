"""A role's ranks as Monarch processes."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import monarch.actor
from monarch._rust_bindings.monarch_hyperactor.supervision import SupervisionError
from monarch.actor import ActorError, default_bootstrap_cmd, this_host

from rl.actors.mesh import together
from rl.actors.process import RoleActor
from rl.errors import KernelsmithError, RunError

STOP_SECONDS = 5.0


class MonarchMesh:
    def __init__(
        self,
        role: str,
        actor: type[RoleActor],
        environments: Sequence[Mapping[str, str]],
        timeout: float,
        logs: Path | None = None,
    ) -> None:
        # A dead process fails its next call, with its role named; Monarch's default would
        # interrupt the controller wherever it stands.
        monarch.actor.unhandled_fault_hook = lambda failure: None
        self.role, self.size = role, len(environments)
        self.timeout, self._logs = timeout, logs
        command = default_bootstrap_cmd()
        self._processes = this_host().spawn_procs(
            per_host={"ranks": self.size},
            name=role,
            bootstrap_command=lambda point: command.with_env(dict(environments[point.rank])),
        )
        actors = self._processes.spawn(role, actor)
        self._ranks = [actors.slice(ranks=rank) for rank in range(self.size)]
        self.pids: list[int] = []

    async def attach(self) -> None:
        ranks = range(self.size)
        self.pids = await together(self.call(rank, "attach", self._log(rank)) for rank in ranks)

    async def call(self, rank: int, endpoint: str, *arguments: Any) -> Any:
        who = f"the {self.role}" + (f" (rank {rank})" if self.size > 1 else "")
        log = f" Its log is {self._log(rank)}." if self._logs else ""
        try:
            async with asyncio.timeout(self.timeout):
                return await getattr(self._ranks[rank], endpoint).call_one(*arguments)
        except ActorError as error:
            if isinstance(error.exception, KernelsmithError):
                raise error.exception from None
            cause = f"{type(error.exception).__name__}: {error.exception}"
            trace = error.exception_formatted.rstrip()
            raise RunError(f"{who} failed in {endpoint}: {cause}\n\n{trace}") from None
        except SupervisionError as error:
            cause = str(error).strip().splitlines()[-1].strip()
            raise RunError(f"{who} died in {endpoint}: {cause}.{log}") from None
        except TimeoutError:
            raise RunError(
                f"{who} did not answer {endpoint} within run.call_timeout = {self.timeout:g} "
                f"seconds.{log}"
            ) from None

    async def stop(self) -> None:
        """Ranks hold nothing that is not saved, and may be stuck in a collective: kill them."""
        for pid in self.pids:
            # Monarch makes each process the leader of a group, which holds its children too.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        with contextlib.suppress(TimeoutError, SupervisionError, RuntimeError, ValueError):
            async with asyncio.timeout(STOP_SECONDS):
                await self._processes.stop()

    def _log(self, rank: int) -> Path | None:
        return self._logs / f"{self.role}-{rank}.log" if self._logs else None
