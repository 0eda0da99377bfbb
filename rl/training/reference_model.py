"""The frozen starting model."""

from torch import Tensor

from rl.config.generation import GeneratorConfig
from rl.config.training import ReferenceConfig
from rl.models.setup import ModelSetup
from rl.training.operations import Operations
from rl.training.sharded_model import ShardedModel
from rl.types import Batch


class ReferenceModel:
    def __init__(
        self,
        settings: ReferenceConfig,
        sampling: GeneratorConfig,
        setup: ModelSetup,
        operations: Operations,
    ) -> None:
        self.model = ShardedModel(setup, settings, operations, trainable=False)
        self._sampling = sampling

    def logprobs(self, batch: Batch) -> Tensor:  # [tokens]
        """At the sampling temperature and truncation, so that the KL term starts at 0."""
        return self.model.logprobs(batch, self._sampling.temperature, self._sampling.truncation)
