"""The actors of a run, with the endpoints that only `rl parity` calls."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from monarch.actor import endpoint
from torch import Tensor

from rl.actors.generator import GeneratorActor
from rl.actors.group import ACTORS
from rl.actors.reference_model import ReferenceActor
from rl.actors.trainer import TrainerActor
from rl.generation.tracing import isolate_engine, prefill_logprobs
from rl.models.layer_isolation import Isolated, Isolation
from rl.runtime.mesh import Mesh, together
from rl.runtime.placement import Role
from rl.runtime.process import RoleActor


class ProbedGenerator(GeneratorActor):
    @endpoint
    async def isolate(self, job: Isolation) -> Isolated:
        return isolate_engine(self.generator.engine, job)

    @endpoint
    async def prefill(self, tokens: list[int], count: int, temperature: float) -> Tensor:
        return prefill_logprobs(self.generator.engine, tokens, count, temperature)


class ProbedTrainer(TrainerActor):
    @endpoint
    async def isolate(self, job: Isolation) -> Isolated:
        from rl.training.tracing import isolate_model

        return isolate_model(self.trainer.model, job)


class ProbedReference(ReferenceActor):
    @endpoint
    async def isolate(self, job: Isolation) -> Isolated:
        from rl.training.tracing import isolate_model

        return isolate_model(self.reference.model, job)


PROBED_ACTORS: Mapping[Role, type[RoleActor]] = {
    **ACTORS,
    "generator": ProbedGenerator,
    "trainer": ProbedTrainer,
    "reference": ProbedReference,
}


@dataclass(frozen=True)
class Subject:
    """Ranks that hold one copy of the model: a role's, or a Generator replica's."""

    name: str
    role: Role
    mesh: Mesh
    ranks: range

    async def call(self, endpoint: str, *arguments: Any) -> Any:
        """Takes no turn on the GPU, as nothing is being scored."""
        calls = (self.mesh.call(rank, endpoint, *arguments) for rank in self.ranks)
        return (await together(calls))[0]
