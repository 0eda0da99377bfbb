"""Which arithmetic a run's Trainer and ReferenceModel use."""

from rl.config.root import Config
from rl.training.bitwise.operations import BitwiseOperations
from rl.training.compiled import CompiledOperations
from rl.training.operations import Operations


def operations_for(config: Config) -> Operations:
    """Call it after the rank has picked its GPU."""
    if not config.run.bitwise:
        return CompiledOperations() if config.trainer.compile else Operations()
    from rl.generation.bitwise.kernels import EngineKernels  # imports vLLM

    return BitwiseOperations(EngineKernels(), config.generator.tp)
