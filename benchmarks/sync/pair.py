"""The real Trainer and Generator actors on one GPU, without a Scorer, and random work for them."""

import asyncio
import contextlib
import os
import random
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from monarch.actor import endpoint

from rl.actors.generator import GeneratorActor
from rl.actors.generator_handle import GeneratorHandle
from rl.actors.trainer import TrainerActor, TrainerHandle
from rl.config.root import Config
from rl.config.schema import from_tables
from rl.models.architecture import read_architecture
from rl.models.setup import Device, ModelSetup
from rl.runtime.mesh import call_all, together
from rl.runtime.monarch_mesh import MonarchMesh
from rl.runtime.placement import Role, place
from rl.runtime.rank import plan_ranks
from rl.sync.coordinator import WeightSync
from rl.types import Batch, Request

TEMPERATURE = 0.7
CONTEXT = 2048


class ProbedTrainer(TrainerActor):
    @endpoint
    async def probe(self, function: Any, *arguments: Any) -> Any:
        return function(self.trainer, *arguments)


class ProbedGenerator(GeneratorActor):
    @endpoint
    async def probe(self, function: Any, *arguments: Any) -> Any:
        return function(self.generator, *arguments)


@dataclass(frozen=True)
class Workload:
    prompts: int
    samples: int
    prompt_tokens: int
    """At most. The first half is the same in all prompts."""
    reply_tokens: int
    """At most. Lengths are uniform, so the engine's batch shrinks to one."""


@dataclass(frozen=True)
class Pair:
    config: Config
    setup: ModelSetup
    trainer: TrainerHandle
    generator: GeneratorHandle

    def weight_sync(self, **changes: Any) -> WeightSync:
        senders, receivers = (
            [partial(mesh.call, rank, "sync") for rank in range(mesh.size)]
            for mesh in (self.trainer.mesh, self.generator.mesh)
        )
        return WeightSync(senders, receivers, replace(self.config.sync, **changes))

    async def sample(self, work: Workload, seed: int) -> Batch:
        """Replies to random prompts, with random advantages."""
        draw, half = random.Random(seed), work.prompt_tokens // 2
        tokens = partial(draw.choices, range(self.setup.architecture.vocabulary))
        start, requests = tokens(k=half), []
        for _ in range(work.prompts):
            prompt = start + tokens(k=draw.randint(1, half))
            for _ in range(work.samples):
                id, length = f"{time.time_ns()}-{len(requests)}", draw.randint(1, work.reply_tokens)
                requests.append(Request(id, prompt, draw.getrandbits(31), length, TEMPERATURE))
        replies = await asyncio.gather(*self.generator.submit(requests))
        pairs = list(zip((request.prompt for request in requests), replies, strict=True))
        return Batch(
            tokens=_joined([prompt + reply.tokens for prompt, reply in pairs]),
            sequence_ids=_joined([[i] * len(p + r.tokens) for i, (p, r) in enumerate(pairs)]),
            loss_mask=_joined([[False] * len(p) + [True] * len(r.tokens) for p, r in pairs]),
            sampler_logprobs=_joined([[0.0] * len(p) + r.logprobs for p, r in pairs]),
            advantages=torch.tensor([draw.gauss() for _ in pairs]),
        )

    async def gaps(self, batch: Batch) -> torch.Tensor:  # [tokens]
        """|sampler's logprob - Trainer's|, and 0 for prompt tokens."""
        return (await self.trainer.logprobs(batch, TEMPERATURE) - batch.sampler_logprobs).abs()


def hardware() -> str:
    return torch.cuda.get_device_name() if torch.cuda.device_count() else "CPU"


@contextlib.asynccontextmanager
async def start_pair(
    model: Path, *, bitwise: bool = False, dp_shard: int = 1, tp: int = 1, generator_tp: int = 1
) -> AsyncIterator[Pair]:
    device: Device = "cuda" if torch.cuda.device_count() else "cpu"
    trainer = {"dp_shard": dp_shard, "tp": tp, "gpus": [0] * dp_shard * tp}
    generator = {"tp": generator_tp, "gpus": [0] * generator_tp, "temperature": TEMPERATURE}
    config = from_tables(
        {
            "run": {"bitwise": bitwise, "max_logprob_gap": 100.0},
            "trainer": trainer | {"microbatch_tokens": 6144},
            "generator": generator | {"max_sequences": 128, "kv_cache_gib": 2.0},
            "loss": {"name": "dapo"},
            # With ranks that share a GPU, this is what lets NCCL join them as well.
            "sync": {"transport": "nccl" if generator_tp > 1 else "auto"},
        }
    )
    setup = ModelSetup(read_architecture(model), device, CONTEXT, ())
    placement = place(config, device)
    path = {"PYTHONPATH": os.pathsep.join([str(Path.cwd()), os.environ.get("PYTHONPATH", "")])}
    actors: dict[Role, Any] = {"generator": ProbedGenerator, "trainer": ProbedTrainer}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        plans = {role: plan_ranks(config, placement, role, Path(scratch)) for role in actors}
        meshes = {
            role: MonarchMesh(role, actor, [names | path for _, names in plans[role]], 300.0)
            for role, actor in actors.items()
        }
        try:
            await together(mesh.attach() for mesh in meshes.values())
            await together(
                meshes[role].call(context.index, "start", context, config, setup)
                for role in meshes
                for context, _ in plans[role]
            )
            yield Pair(
                config,
                setup,
                TrainerHandle(meshes["trainer"], contextlib.nullcontext),
                GeneratorHandle(meshes["generator"], generator_tp, contextlib.nullcontext),
            )
            await call_all(meshes["generator"], "close")
        finally:
            await asyncio.gather(*(mesh.stop() for mesh in meshes.values()))


def _joined(pieces: Sequence[Sequence[Any]]) -> torch.Tensor:
    return torch.tensor([value for piece in pieces for value in piece])
