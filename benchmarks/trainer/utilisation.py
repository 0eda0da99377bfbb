"""The Trainer's model-FLOP utilisation and peak memory at 1.5B, and how its time grows.

    python -m benchmarks.trainer.utilisation [--profile] [--out FILE.json]

Random weights in the shape of Qwen2.5-1.5B learn from episodes that share no tokens, so every token
is computed. A token of an episode of length T counts 6·N + 6·layers·heads·head size·T operations,
where N is the number of weights in matrix products. That is causal attention, and no recomputation.
The case `8B` has Qwen3-8B's shape and LoRA. Frozen weights need no gradient, so it counts 4·N.
"""

import argparse
import gc
import json
import math
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist

from benchmarks.needs import require_gpu
from benchmarks.sizing.memory import randomise
from benchmarks.sizing.models import architecture
from rl.config.schema import from_tables
from rl.models.architecture import EMBEDDING, Architecture
from rl.models.setup import ModelSetup
from rl.training.bitwise.choice import operations_for
from rl.training.lora import LoraModel
from rl.training.trainer import Trainer
from rl.types import Batch
from tests.tiny_models import batch_of

# Dense bf16, from NVIDIA's data sheets of the H100 and H200 (SXM).
PEAK = 989.4e12
EPISODE, LONG_EPISODE, EPISODES = 4096, 32768, 8
CASES: dict[str, dict[str, Any]] = {
    "compiled": {"compile": True},
    "halved": {"compile": True, "microbatch_tokens": 8192},
    "long": {"compile": True, "activation_checkpointing": True},
    "plain": {},
    "8B": {"compile": True, "microbatch_tokens": 8192, "lora_rank": 16},
}


def operations_per_token(model: Architecture, length: int, frozen: bool) -> float:
    shapes = model.weight_shapes()
    counted = (shape for name, shape in shapes.items() if model.tied or name != EMBEDDING)
    weights = sum(math.prod(shape) for shape in counted if len(shape) == 2)
    attention = 6 * model.layers * model.heads * model.head_size * length
    return (4 if frozen else 6) * weights + attention


def start(model: Architecture, context: int, **settings: Any) -> Trainer:
    torch.compiler.reset()  # Its limit on recompiling counts over all models.
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    # The batch's sampler logprobs are made up.
    config = from_tables({"run": {"max_logprob_gap": 1e9}, "trainer": settings})
    with mock.patch("rl.training.sharded_model.load_shards", randomise):
        return Trainer(config, ModelSetup(model, "cuda", context, ()), operations_for(config))


def episodes(model: Architecture, count: int, length: int) -> Batch:
    rows = torch.randint(model.vocabulary, (count, length + 1)).tolist()
    batch = batch_of([(row[:1], row[1:]) for row in rows])
    made_up = torch.full_like(batch.sampler_logprobs, -math.log(model.vocabulary))
    return replace(batch, sampler_logprobs=made_up, reference_logprobs=made_up)


def measure(name: str, trainer: Trainer, count: int, length: int, repeats: int) -> dict[str, Any]:
    model = trainer.model.setup.architecture
    batch, times = episodes(model, count, length), []
    for _ in range(repeats):
        started = time.perf_counter()
        trainer.step(batch, 1e-6)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    rate = count * length / statistics.median(times)
    operations = operations_per_token(model, length, isinstance(trainer.model, LoraModel))
    row = {
        "case": name,
        "episodes": count,
        "length": length,
        "seconds": [round(each, 3) for each in times],
        "tokens_per_second": round(rate),
        "utilisation": round(rate * operations / PEAK, 3),
        "peak_gib": round(torch.cuda.max_memory_allocated() / 2**30, 1),
    }
    print(json.dumps(row), flush=True)
    return row


def profile(trainer: Trainer) -> None:
    batch = episodes(trainer.model.setup.architecture, EPISODES, EPISODE)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        trainer.step(batch, 1e-6)
    kernels = sorted(trace.key_averages(), key=lambda kernel: -kernel.device_time_total)
    print(f"{sum(kernel.device_time_total for kernel in kernels) / 1e3:8.1f} ms on the GPU in all")
    for kernel in kernels[:24]:
        print(f"{kernel.device_time_total / 1e3:8.1f} ms {kernel.count:5} × {kernel.key[:110]}")


def main(options: argparse.Namespace, folder: Path) -> list[dict[str, Any]]:
    rows = []
    for name in options.cases:
        model = architecture("8B" if name == "8B" else "1.5B", folder)
        length, count = (LONG_EPISODE, 1) if name == "long" else (EPISODE, EPISODES)
        trainer = start(model, length + 1, **{"microbatch_tokens": 16384} | CASES[name])
        measure(f"{name}, warm-up", trainer, count, length, 2)
        rows.append(measure(name, trainer, count, length, 5))
        if name == "compiled":
            rows.append(measure("compiled, ten times the batch", trainer, 10 * count, length, 1))
            if options.profile:
                profile(trainer)
        del trainer
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--profile", action="store_true", help="list the slowest kernels")
    parser.add_argument("--out", type=Path, help="a JSON file")
    arguments = parser.parse_args()
    require_gpu()
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    with tempfile.TemporaryDirectory() as scratch:
        results = {
            "version": 1,
            "gpu": torch.cuda.get_device_name(),
            "rows": main(arguments, Path(scratch)),
        }
    if arguments.out:
        arguments.out.write_text(json.dumps(results))
    dist.destroy_process_group()
