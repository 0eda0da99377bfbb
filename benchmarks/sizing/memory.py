"""The dry run's estimate of the Trainer's and the ReferenceModel's memory beside a real GPU's peak.

    python -m benchmarks.sizing.memory

The 1.5B model with random weights takes two full microbatches a step. The second is timed.
"""

import gc
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist

from benchmarks.needs import require_gpu
from benchmarks.sizing.models import architecture
from rl.config.schema import from_tables
from rl.models.setup import ModelSetup
from rl.models.weights import Shard
from rl.runtime.sizing.memory import GIB, reference_need, trainer_need
from rl.training.bitwise.choice import operations_for
from rl.training.reference_model import ReferenceModel
from rl.training.trainer import Trainer
from tests.tiny_models import batch_of

PROMPT, REPLY, SAMPLES, GROUPS = 1024, 1024, 7, 2
CASES: dict[str, dict[str, Any]] = {
    "trainer": {},
    "trainer, compiled": {"compile": True},
    "trainer, checkpointing": {"activation_checkpointing": True},
    "trainer, LoRA 16": {"lora_rank": 16},
    "reference": {},
}


def randomise(folder: Path, shards: Iterable[Shard]) -> None:
    for shard in shards:
        shard.tensor.normal_(1.0 if "norm" in shard.name else 0.0, 0.02)


def measure(name: str, setup: ModelSetup) -> None:
    config, model = from_tables({"trainer": CASES[name]}), setup.architecture
    prompts = torch.randint(model.vocabulary, (GROUPS, PROMPT)).tolist()
    replies = torch.randint(model.vocabulary, (GROUPS, SAMPLES, REPLY)).tolist()
    batch = batch_of([(p, reply) for p, own in zip(prompts, replies, strict=True) for reply in own])
    trains = name != "reference"
    with mock.patch("rl.training.sharded_model.load_shards", randomise):
        role: Any = (Trainer if trains else ReferenceModel)(config, setup, operations_for(config))
    for _ in range(2):
        if trains:
            role.weights()  # As a sync does.
        start = time.perf_counter()
        role.imitate(batch, 1e-6) if trains else role.logprobs(batch)
    rate = GROUPS * (PROMPT + SAMPLES * REPLY) / (time.perf_counter() - start)
    if trains:
        need = trainer_need(config.trainer, model, setup.context_length)
    else:
        need = reference_need(config.reference, model, setup.context_length)
    print(
        f"{name:<24} certain {need.least / GIB:5.1f}  estimate without CUDA "
        f"{(need.peak - need.likely['CUDA']) / GIB:5.1f}  allocated "
        f"{torch.cuda.max_memory_allocated() / GIB:5.1f}  reserved "
        f"{torch.cuda.max_memory_reserved() / GIB:5.1f} GiB  {rate:7.0f} tokens/s",
        flush=True,
    )


def main() -> None:
    require_gpu()
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    card = torch.cuda.get_device_properties(0)
    print(f"{card.name}, {card.total_memory / GIB:.1f} GiB")
    with tempfile.TemporaryDirectory() as folder:
        setup = ModelSetup(architecture("1.5B", Path(folder)), "cuda", PROMPT + REPLY, ())
        for name in CASES:
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            if left := torch.cuda.memory_allocated() // GIB:
                print(f"(the next line includes {left} GiB that the last case left)")
            measure(name, setup)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
