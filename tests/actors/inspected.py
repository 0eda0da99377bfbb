"""The real actors, with endpoints that show what they hold and let their processes be reused."""

import torch.distributed as dist
from monarch.actor import endpoint

from rl.actors.generator import GeneratorActor
from rl.actors.trainer import TrainerActor
from rl.training.tensor_parallel import whole


class InspectedTrainer(TrainerActor):
    @endpoint
    async def gradients(self, batch):
        metrics, _ = self.trainer.accumulate_gradients(batch)
        found = {name: whole(each.grad) for name, each in self.trainer.model.learnt().items()}
        self.trainer.optimiser.forget_gradients()
        return metrics, found

    @endpoint
    async def whole_weights(self):
        return dict(self.trainer.model.whole_weights())

    @endpoint
    async def as_reference(self, config, setup, batch):
        from rl.training.operations import Operations
        from rl.training.reference_model import ReferenceModel

        return ReferenceModel(config.reference, config.generator, setup, Operations()).logprobs(
            batch
        )

    @endpoint
    async def leave(self):
        from torch.distributed.tensor.debug import _clear_sharding_prop_cache

        self.sender.close()
        dist.barrier()
        dist.destroy_process_group()
        # Cached plans name the process groups that have just gone.
        _clear_sharding_prop_cache()


class InspectedGenerator(GeneratorActor):
    @endpoint
    async def live_weights(self):
        return {name: each.data for name, each in self.generator.engine.model.named_parameters()}
