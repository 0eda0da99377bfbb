"""The frozen starting model."""

from torch import Tensor

from rl.config.root import Config
from rl.models.setup import ModelSetup
from rl.training.operations import Operations
from rl.training.sharded_model import ShardedModel
from rl.types import Batch


class ReferenceModel:
    def __init__(self, config: Config, setup: ModelSetup, operations: Operations) -> None:
        self.model = ShardedModel(setup, config.reference, operations, trainable=False)
        self._sampling = config.generator

    def logprobs(self, batch: Batch) -> Tensor:  # [tokens]
        """At the sampling temperature and truncation, so that the KL term starts at 0."""
        return self.model.logprobs(batch, self._sampling.temperature, self._sampling.truncation)
