"""vLLM with TP 2 takes weights from a Trainer with FSDP 2 and with TP 2, by each GPU transport.

    python -m benchmarks.sync.layouts [fsdp] [tp]

All four ranks share one GPU, so this shows that the weights arrive and nothing about speed.
"""

import asyncio
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.needs import require_gpu
from benchmarks.sync.pair import Pair, Workload, hardware, start_pair
from benchmarks.sync.random_model import random_model

WORK = Workload(prompts=4, samples=4, prompt_tokens=64, reply_tokens=32)
TRAINERS = {"fsdp": ("small-qwen2", 2, 1), "tp": ("small-qwen3", 1, 2)}
LARGE_RATE = 2e-3  # so that stale weights are plain to see


async def check_transports(pair: Pair, transports: Sequence[str] = ("cuda_ipc", "nccl")) -> None:
    """Prints the mean logprob gap on stale weights and after a sync, which must close it."""
    layout = f"FSDP {pair.config.trainer.dp_shard}, TP {pair.config.trainer.tp}"
    version = 0
    for seed, transport in enumerate(transports):
        sync = pair.weight_sync(transport=transport)
        await sync.publish(version)
        version = (
            await pair.trainer.step(await pair.sample(WORK, seed), LARGE_RATE)
        ).policy_version
        stale = await _mean_gap(pair)
        report = await sync.publish(version)
        fresh = await _mean_gap(pair)
        result = {"trainer": layout, "transport": report.transport, "hardware": hardware()}
        print(json.dumps(result | {"gap_stale": stale, "gap_synced": fresh}), flush=True)
        if not fresh < stale / 5:
            raise SystemExit("The sync did not close the gap.")


async def _mean_gap(pair: Pair) -> float:
    batch = await pair.sample(WORK, seed=99)
    return (await pair.gaps(batch))[batch.loss_mask].mean().item()


async def main(names: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for shape, dp_shard, tp in (TRAINERS[name] for name in names or TRAINERS):
            model = random_model(shape, Path(folder))
            async with start_pair(model, dp_shard=dp_shard, tp=tp, generator_tp=2) as pair:
                await check_transports(pair)


if __name__ == "__main__":
    require_gpu()
    asyncio.run(main(sys.argv[1:]))
