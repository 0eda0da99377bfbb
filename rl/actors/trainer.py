"""The Trainer as an actor, and the controller's handle on it."""

import asyncio
import ctypes
import signal
from pathlib import Path
from typing import Any

from monarch.actor import concurrent_endpoint, endpoint
from torch import Tensor

from rl.config.root import Config
from rl.errors import CheckpointError
from rl.models.setup import ModelSetup
from rl.runtime.mesh import Mesh, Turn, call_all
from rl.runtime.out_of_memory import naming_remedies
from rl.runtime.process import RoleActor
from rl.runtime.rank import RankContext, return_host_memory
from rl.runtime.supervision import Supervised, supervised
from rl.types import Batch, StepStats


class TrainerActor(RoleActor):
    @endpoint
    async def start(self, context: RankContext, config: Config, setup: ModelSetup) -> None:
        from rl.sync.sender import Sender
        from rl.training.bitwise.choice import operations_for
        from rl.training.trainer import Trainer

        _ignore_sigterm()
        context.join()
        self.context = context
        with naming_remedies("trainer", "start"):
            self.trainer = Trainer(config, setup, operations_for(config))
        self.sender = Sender(self.trainer, context.rank)

    @endpoint
    async def step(self, batch: Batch, rate: float) -> StepStats:
        with naming_remedies("trainer", "work"), self.context.working():
            return self.trainer.step(batch, rate)

    @endpoint
    async def imitate(self, batch: Batch, rate: float) -> dict[str, float]:
        with naming_remedies("trainer", "work"):
            return self.trainer.imitate(batch, rate)

    @endpoint
    async def logprobs(self, batch: Batch, temperature: float) -> Tensor:
        with naming_remedies("trainer", "work"):
            return self.trainer.model.logprobs(batch, temperature)

    @endpoint
    async def trace(self, tokens: list[int], positions: list[int]) -> Tensor:
        from rl.training.tracing import trace_model

        return trace_model(self.trainer.model, tokens, positions)

    @endpoint
    async def sync(self, call: Any) -> Any:
        with naming_remedies("trainer", "sync"):
            return self.sender.handle(call)

    @endpoint
    async def save_model(self, target: Path, unrounded: bool) -> None:
        self.trainer.save_model(target, unrounded)

    @endpoint
    async def checkpoint_size(self) -> int:
        return self.trainer.state.size()

    @endpoint
    async def begin_checkpoint(self, folder: Path) -> None:
        self.writing = self.trainer.state.save(folder)

    @concurrent_endpoint
    async def finish_checkpoint(self) -> dict[str, int]:
        checksums = await asyncio.wrap_future(self.writing)
        return_host_memory()
        return checksums

    @endpoint
    async def find_damage(self, folder: Path, checksums: dict[str, int]) -> str | None:
        from rl.training.checkpoint import find_damage

        return find_damage(folder, checksums)

    @endpoint
    async def load_checkpoint(self, folder: Path, policy_version: int) -> None:
        with naming_remedies("trainer", "start"):
            self.trainer.load_checkpoint(folder, policy_version)

    @endpoint
    async def close(self) -> None:
        self.sender.close()


def _ignore_sigterm() -> None:
    """A scheduler signals all processes of a job, and the Trainer must live to be saved."""
    # Python's own `signal` works only on the main thread.
    ctypes.CDLL(None).signal(signal.SIGTERM, ctypes.c_void_p(signal.SIG_IGN))


class TrainerHandle:
    def __init__(self, mesh: Mesh | Supervised, turn: Turn) -> None:
        self.role, self._turn = supervised(mesh), turn
        self.unchanging = asyncio.Lock()
        """While it is held, the weights stay as they are."""
        self.version: int | None = 0
        """Of the weights. None while they change, and after a change that failed."""

    @property
    def mesh(self) -> Mesh:
        return self.role.mesh

    async def step(self, batch: Batch, rate: float) -> StepStats:
        async with self.unchanging:
            self.version = None
            stats: StepStats = await self._call("step", batch, rate)
            self.version = stats.policy_version
        return stats

    async def imitate(self, batch: Batch, rate: float) -> dict[str, float]:
        return await self._call("imitate", batch, rate)

    async def logprobs(self, batch: Batch, temperature: float) -> Tensor:
        return await self._call("logprobs", batch, temperature)

    async def trace(self, tokens: list[int], positions: list[int]) -> Tensor:
        return await self._call("trace", tokens, positions)

    async def save_model(self, target: Path, unrounded: bool = False) -> None:
        await self._call("save_model", target, unrounded)

    async def checkpoint_size(self) -> int:
        return (await self._ask_all("checkpoint_size"))[0]

    async def begin_checkpoint(self, folder: Path) -> None:
        """Training may go on once this returns."""
        async with self.unchanging:
            await self._call("begin_checkpoint", folder)

    async def finish_checkpoint(self) -> dict[str, int]:
        """Returns the checksum of each file."""
        shares = await self._ask_all("finish_checkpoint")
        return {name: checksum for share in shares for name, checksum in share.items()}

    async def load_checkpoint(
        self, folder: Path, policy_version: int, checksums: dict[str, int] | None = None
    ) -> None:
        for damage in await self._ask_all("find_damage", folder, checksums or {}):
            if damage:
                raise CheckpointError(damage)
        async with self.unchanging:
            self.version = None
            await self._call("load_checkpoint", folder, policy_version)
            self.version = policy_version

    async def _call(self, name: str, *arguments: Any) -> Any:
        async with self._turn():
            return (await self._ask_all(name, *arguments))[0]

    async def _ask_all(self, name: str, *arguments: Any) -> list[Any]:
        return await self.role.attempt(lambda mesh: call_all(mesh, name, *arguments))
