"""Runs the same steps in bitwise mode and in fast mode: the logprob gap, and what a step costs.

python -m benchmarks.bitwise.steps [--shape qwen2.5-1.5b] [--tp 1]
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.needs import require_gpu
from benchmarks.sync.pair import Pair, Workload, hardware, start_pair
from benchmarks.sync.random_model import SHAPES, random_model
from rl.sync.coordinator import WeightSync
from rl.types import Batch

WARM_UP = Workload(prompts=16, samples=8, prompt_tokens=512, reply_tokens=64)
WORK = Workload(prompts=16, samples=8, prompt_tokens=512, reply_tokens=1024)
RATE = 1e-4  # large enough to change weights in bf16


async def run_step(pair: Pair, sync: WeightSync, work: Workload, seed: int) -> dict[str, Any]:
    """Samples, updates and syncs. The gap is that of the update's own forward pass."""
    await pair.generator.mesh.call(0, "probe", _cache_hits)
    version, start = sync.version, time.perf_counter()
    batch = await pair.sample(work, seed)
    sampled = time.perf_counter()
    stats = await pair.trainer.step(batch, RATE)
    trained = time.perf_counter()
    await sync.publish(stats.policy_version)
    result = {
        "model": pair.setup.architecture.folder.name,
        "bitwise": pair.config.run.bitwise,
        "version": version,
        "tokens": int(batch.loss_mask.sum()),
        "cached_prompt_tokens": await pair.generator.mesh.call(0, "probe", _cache_hits),
        "gap_max": stats.metrics["logprob/abs_diff_max"],
        "gap_mean": stats.metrics["logprob/abs_diff_mean"],
        "grad_norm": round(stats.metrics["grad_norm"], 4),
        "generate_s": round(sampled - start, 2),
        "train_s": round(trained - sampled, 2),
        "step_s": round(time.perf_counter() - start, 2),
    }
    print(json.dumps(result), flush=True)
    if pair.config.run.bitwise and result["gap_max"] != 0:
        await _diagnose(pair, await pair.sample(WARM_UP, seed))
    return result


def _cache_hits(generator: Any) -> int:
    """Prompt tokens that vLLM took from its prefix cache since the last call."""
    vllm = generator.engine._core
    if not hasattr(vllm, "hits"):
        step, vllm.hits = vllm.get_output, 0

        def counted_step() -> Any:
            result = step()
            prefills = (each.prefill_stats for each in result.outputs if each.prefill_stats)
            vllm.hits += sum(each.num_cached_tokens for each in prefills)
            return result

        vllm.get_output = counted_step
    hits, vllm.hits = vllm.hits, 0
    return hits


async def _diagnose(pair: Pair, batch: Batch) -> None:
    """Says which tokens differ, and by how much each layer does when the engine prefills."""
    differs, mask = await pair.gaps(batch) != 0, batch.loss_mask
    first = mask & ~mask.roll(1)
    print(f"differ: {differs[first].sum()} of {first.sum()} tokens after a prefill,", end=" ")
    print(f"{differs[mask & ~first].sum()} of {(mask & ~first).sum()} decoded ones")
    tokens = batch.tokens[batch.sequence_ids == batch.sequence_ids[differs.int().argmax()]].tolist()
    where = tokens, list(range(len(tokens)))
    layers = (await pair.generator.trace(*where) - await pair.trainer.trace(*where)).abs()
    print("largest difference, embedding then each layer:", layers.amax((1, 2)).tolist())


async def run_steps(pair: Pair, works: Sequence[Workload]) -> list[dict[str, Any]]:
    sync = pair.weight_sync()
    await sync.publish(0)
    return [await run_step(pair, sync, work, seed) for seed, work in enumerate(works)]


async def main(shape: str, tp: int, steps: int, identity_only: bool) -> None:
    print(hardware())
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        model = random_model(shape, Path(folder))
        for bitwise in [True] if identity_only else [True, False]:
            async with start_pair(model, bitwise=bitwise, tp=tp, generator_tp=tp) as pair:
                results[bitwise] = await run_steps(pair, [WARM_UP, *[WORK] * steps])
    if not identity_only:
        slow, fast = (sum(step["step_s"] for step in results[mode][1:]) for mode in (True, False))
        print(f"A step in bitwise mode costs {slow / fast:.2f} times one in fast mode.")
    if any(step["gap_max"] != 0 for step in results[True]):
        raise SystemExit("The logprobs differ in bitwise mode.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="qwen2.5-1.5b")
    parser.add_argument("--tp", type=int, default=1, help="ranks on each side, all on one GPU")
    parser.add_argument("--steps", type=int, default=2, help="after one that warms up")
    parser.add_argument("--identity-only", action="store_true", help="leave out the fast mode")
    options = parser.parse_args()
    require_gpu()
    asyncio.run(main(options.shape, options.tp, options.steps, options.identity_only))
