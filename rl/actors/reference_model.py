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
        from rl.training.operations import Operations
        from rl.training.reference_model import ReferenceModel

        context.join()
        self.context = context
        self.reference = ReferenceModel(config, setup, Operations())

    @endpoint
    async def logprobs(self, batch: Batch) -> Tensor | None:
        with self.context.working():
            logprobs = self.reference.logprobs(batch)
        return logprobs if self.context.rank == 0 else None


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
