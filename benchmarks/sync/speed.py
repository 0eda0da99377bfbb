"""Times a verified sync between the real actors, beside a save and reload and a plain copy.

python -m benchmarks.sync.speed [--shape qwen2.5-1.5b]
"""

import argparse
import asyncio
import json
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks.needs import require_gpu
from benchmarks.sync.pair import Pair, Workload, hardware, start_pair
from benchmarks.sync.random_model import SHAPES, random_model
from rl.models.storage import load_shards

ROUNDS = 30
WORK = Workload(prompts=2, samples=2, prompt_tokens=64, reply_tokens=2)


async def measure_sync(pair: Pair) -> None:
    """Call it before any other sync, as it reads the memory that the first one takes."""
    meshes = {"trainer": pair.trainer.mesh, "generator": pair.generator.mesh}
    result: dict[str, Any] = {"hardware": hardware()}
    before = {role: (await mesh.call(0, "probe", _memory))[0] for role, mesh in meshes.items()}
    for name, staging in (("unstaged", False), ("staged", True)):
        sync = pair.weight_sync(staging=staging)
        first = await sync.publish(0)
        extra = {
            role: round(((await mesh.call(0, "probe", _memory))[1] - before[role]) / 2**20, 1)
            for role, mesh in meshes.items()
        }
        reports = []
        for seed in range(ROUNDS):
            await pair.sample(WORK, seed)  # so that there is a prefix cache to drop
            reports.append(await sync.publish(0))
        times = [report.seconds for report in reports]
        result |= {"transport": first.transport, "bytes": first.bytes}
        result[name] = {
            "ms": {"median": _ms(median(times)), "min": _ms(min(times)), "max": _ms(max(times))},
            "phases_ms": {p: _ms(median(r.phases[p] for r in reports)) for p in reports[0].phases},
            "first_with_bind_ms": _ms(first.seconds),
            "extra_mib": extra,
        }
    result["plain_copy_ms"] = _ms(await meshes["generator"].call(0, "probe", _copy, first.bytes))
    print(json.dumps(result), flush=True)
    reloads = [_ms(await _save_and_reload(pair)) for _ in range(2)]
    print(json.dumps({"save_and_reload_ms": reloads}), flush=True)


async def _save_and_reload(pair: Pair) -> float:
    """Through the page cache, unverified: the kindest case for a disk."""
    with tempfile.TemporaryDirectory() as parent:
        start, folder = time.perf_counter(), Path(parent, "model")
        await pair.trainer.save_model(folder)
        await pair.generator.mesh.call(0, "probe", _reload, folder)
        return time.perf_counter() - start


def _reload(generator: Any, folder: Path) -> None:
    load_shards(folder, generator.weights().shards)
    generator.engine.settle()


def _memory(_: Any) -> tuple[int, int]:
    """Bytes on the GPU now, and at most since the last call."""
    if not torch.cuda.is_initialized():
        return 0, 0
    found = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return found


def _copy(generator: Any, size: int) -> float:
    device = generator.weights().shards[0].tensor.device
    source = torch.randint(256, (size,), dtype=torch.uint8, device=device)
    target, times = source.clone(), []
    for _ in range(9):
        generator.engine.settle()
        start = time.perf_counter()
        target.copy_(source)
        generator.engine.settle()
        times.append(time.perf_counter() - start)
    del source, target
    torch.cuda.empty_cache()
    return median(times)


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 2)


async def main(shape: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with start_pair(random_model(shape, Path(folder))) as pair:
            await measure_sync(pair)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, help="default: qwen2.5-1.5b, on a GPU")
    if (chosen := parser.parse_args().shape) is None:
        require_gpu("On the CPU, name a shape, such as --shape small-qwen2.")
    asyncio.run(main(chosen or "qwen2.5-1.5b"))
