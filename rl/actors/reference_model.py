"""The ReferenceModel as an actor, and the controller's handle on it."""

from dataclasses import replace

from monarch.actor import endpoint
from torch import Tensor

from rl.config.root import Config
from rl.models.setup import ModelSetup
from rl.runtime.mesh import Mesh, Turn, call_all
from rl.runtime.out_of_memory import naming_remedies
from rl.runtime.process import RoleActor
from rl.runtime.rank import RankContext
from rl.runtime.supervision import Supervised, supervised
from rl.types import Batch


class ReferenceActor(RoleActor):
    @endpoint
    async def start(self, context: RankContext, config: Config, setup: ModelSetup) -> None:
        from rl.training.bitwise.choice import operations_for
        from rl.training.reference_model import ReferenceModel

        context.join()
        self.context = context
        with naming_remedies("reference", "start"):
            self.reference = ReferenceModel(
                config.reference, config.generator, setup, operations_for(config)
            )

    @endpoint
    async def logprobs(self, batch: Batch) -> Tensor | None:
        with naming_remedies("reference", "work"), self.context.working():
            logprobs = self.reference.logprobs(batch)
        return logprobs if self.context.rank == 0 else None


class ReferenceHandle:
    """Without a mesh, as when the KL weight is 0, batches pass through unchanged."""

    def __init__(self, mesh: Mesh | Supervised | None, turn: Turn) -> None:
        self._role, self._turn = supervised(mesh) if mesh else None, turn

    @property
    def mesh(self) -> Mesh | None:
        return self._role.mesh if self._role else None

    async def annotate(self, batch: Batch) -> Batch:
        if self._role is None:
            return batch

        async def work(mesh: Mesh) -> Tensor:
            async with self._turn():
                return (await call_all(mesh, "logprobs", batch))[0]

        return replace(batch, reference_logprobs=await self._role.redo(work))
