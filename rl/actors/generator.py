"""The Generator as an actor."""

from typing import Any

from monarch.actor import endpoint
from torch import Tensor

from rl.config.root import Config
from rl.generation.engine import Engine
from rl.generation.generator import Generator
from rl.generation.tracing import trace_engine
from rl.models.setup import ModelSetup
from rl.runtime.out_of_memory import naming_remedies
from rl.runtime.process import RoleActor
from rl.runtime.rank import RankContext, return_host_memory
from rl.types import Completion, Request


class GeneratorActor(RoleActor):
    @endpoint
    async def start(self, context: RankContext, config: Config, setup: ModelSetup) -> None:
        from rl.sync.receiver import Receiver

        self.context = context
        with naming_remedies("generator", "start"):
            engine = self.build_engine(context, config, setup)
        self.generator = Generator(engine, config.rollouts.in_flight_updates)
        self.receiver = Receiver(self.generator, context.index)

    def build_engine(self, context: RankContext, config: Config, setup: ModelSetup) -> Engine:
        if setup.device == "cpu":
            from rl.generation.transformers_engine import TransformersEngine

            return TransformersEngine(config.generator, setup)
        from rl.generation.vllm_engine import VllmEngine

        context.join()
        return VllmEngine(config.generator, config.run, setup, context.shares_gpu)

    @endpoint
    async def advance(self, requests: list[Request], aborts: list[str]) -> list[Completion]:
        with naming_remedies("generator", "work"):
            finished = self.generator.advance(requests, aborts)
            if self.context.meets_scorer:
                self.generator.engine.settle()
        if self.context.gpu is None:
            return_host_memory()
        return finished if self.context.rank == 0 else []

    @endpoint
    async def serve_as_loaded(self) -> None:
        self.generator.resume(0)

    @endpoint
    async def forget_prompts(self) -> None:
        self.generator.drop_prefix_cache()

    @endpoint
    async def trace(self, tokens: list[int], positions: list[int]) -> Tensor:
        return trace_engine(self.generator.engine, tokens, positions)

    @endpoint
    async def sync(self, call: Any) -> Any:
        with naming_remedies("generator", "sync"):
            return self.receiver.handle(call)

    @endpoint
    async def close(self) -> None:
        self.receiver.close()
