"""A role's ranks as Monarch processes on other hosts."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from monarch.actor import ProcMesh

from rl.runtime.cluster.allocation import Worker
from rl.runtime.cluster.tether import Tether
from rl.runtime.monarch_mesh import MonarchMesh, spawn_ranks
from rl.runtime.process import RoleActor


class RemoteMesh(MonarchMesh):
    def __init__(
        self,
        role: str,
        actor: type[RoleActor],
        environments: Sequence[Mapping[str, str]],
        timeout: float,
        logs: Path | None,
        workers: Mapping[str, Worker],
        tether: Tether,
    ) -> None:
        """Each of `workers` gets an equal run of the ranks."""
        self._workers, self._tether = workers, tether
        self._on_each = len(environments) // len(workers)
        super().__init__(role, actor, environments, timeout, logs)

    def _start(self, environments: Sequence[Mapping[str, str]]) -> list[ProcMesh]:
        commands, count = [self._tether.command(each) for each in environments], self._on_each
        return [
            spawn_ranks(worker.mesh, self.role, commands[index * count : (index + 1) * count])
            for index, worker in enumerate(self._workers.values())
        ]

    def _kill(self) -> None:
        self._tether.close()

    def _has_ended(self, rank: int) -> bool:
        return False  # Its pid is another host's.

    def _who(self, rank: int) -> str:
        return f"{super()._who(rank)} on {list(self._workers)[rank // self._on_each]}"
