"""The Trainer as an actor, and the controller's handle on it."""

from pathlib import Path
from typing import Any

from monarch.actor import endpoint
from torch import Tensor

from rl.actors.mesh import Mesh, Turn, call_all
from rl.actors.process import RoleActor
from rl.actors.rank import RankContext
from rl.config.root import Config
from rl.models.setup import ModelSetup
from rl.types import Batch, StepStats


class TrainerActor(RoleActor):
    @endpoint
    async def start(self, context: RankContext, config: Config, setup: ModelSetup) -> None:
        from rl.sync.sender import Sender
        from rl.training.bitwise.choice import operations_for
        from rl.training.trainer import Trainer

        context.join()
        self.context = context
        self.trainer = Trainer(config, setup, operations_for(config))
        self.sender = Sender(self.trainer, context.rank)

    @endpoint
    async def step(self, batch: Batch, rate: float) -> StepStats:
        with self.context.working():
            return self.trainer.step(batch, rate)

    @endpoint
    async def imitate(self, batch: Batch, rate: float) -> dict[str, float]:
        return self.trainer.imitate(batch, rate)

    @endpoint
    async def logprobs(self, batch: Batch, temperature: float) -> Tensor:
        return self.trainer.model.logprobs(batch, temperature)

    @endpoint
    async def trace(self, tokens: list[int], positions: list[int]) -> Tensor:
        from rl.training.tracing import trace_model

        return trace_model(self.trainer.model, tokens, positions)

    @endpoint
    async def sync(self, call: Any) -> Any:
        return self.sender.handle(call)

    @endpoint
    async def save_model(self, target: Path) -> None:
        self.trainer.save_model(target)

    @endpoint
    async def save_checkpoint(self, folder: Path) -> None:
        self.trainer.save_checkpoint(folder)

    @endpoint
    async def load_checkpoint(self, folder: Path, policy_version: int) -> None:
        self.trainer.load_checkpoint(folder, policy_version)

    @endpoint
    async def close(self) -> None:
        self.sender.close()


class TrainerHandle:
    def __init__(self, mesh: Mesh, turn: Turn) -> None:
        self.mesh, self._turn = mesh, turn

    async def step(self, batch: Batch, rate: float) -> StepStats:
        return await self._call("step", batch, rate)

    async def imitate(self, batch: Batch, rate: float) -> dict[str, float]:
        return await self._call("imitate", batch, rate)

    async def logprobs(self, batch: Batch, temperature: float) -> Tensor:
        return await self._call("logprobs", batch, temperature)

    async def trace(self, tokens: list[int], positions: list[int]) -> Tensor:
        return await self._call("trace", tokens, positions)

    async def save_model(self, target: Path) -> None:
        await self._call("save_model", target)

    async def save_checkpoint(self, folder: Path) -> None:
        await self._call("save_checkpoint", folder)

    async def load_checkpoint(self, folder: Path, policy_version: int) -> None:
        await self._call("load_checkpoint", folder, policy_version)

    async def _call(self, name: str, *arguments: Any) -> Any:
        async with self._turn():
            return (await call_all(self.mesh, name, *arguments))[0]
