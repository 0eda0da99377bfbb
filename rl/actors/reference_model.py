"""The ReferenceModel as an actor, and the controller's handle on it."""

from dataclasses import replace

from monarch.actor import endpoint
from torch import Tensor

from rl.actors.mesh import Mesh, Turn, call_all
from rl.actors.process import RoleActor
from rl.actors.rank import RankContext
from rl.config.root import Config
from rl.models.setup import ModelSetup
from rl.types import Batch


class ReferenceActor(RoleActor):
    @endpoint
    async def start(self, context: RankContext, config: Config, setup: ModelSetup) -> None:
        from rl.training.bitwise.choice import operations_for
        from rl.training.reference_model import ReferenceModel

        context.join()
        self.context = context
        self.reference = ReferenceModel(config, setup, operations_for(config))

    @endpoint
    async def logprobs(self, batch: Batch) -> Tensor | None:
        with self.context.working():
            logprobs = self.reference.logprobs(batch)
        return logprobs if self.context.rank == 0 else None

    @endpoint
    async def trace(self, tokens: list[int], positions: list[int]) -> Tensor:
        from rl.training.tracing import trace_model

        return trace_model(self.reference.model, tokens, positions)


class ReferenceHandle:
    """Without a mesh, as when the KL weight is 0, batches pass through unchanged."""

    def __init__(self, mesh: Mesh | None, turn: Turn) -> None:
        self.mesh, self._turn = mesh, turn

    async def annotate(self, batch: Batch) -> Batch:
        if self.mesh is None:
            return batch
        async with self._turn():
            logprobs, *_ = await call_all(self.mesh, "logprobs", batch)
        return replace(batch, reference_logprobs=logprobs)

    async def trace(self, tokens: list[int], positions: list[int]) -> Tensor:
        assert self.mesh is not None, "there is no ReferenceModel to trace"
        async with self._turn():
            return (await call_all(self.mesh, "trace", tokens, positions))[0]
