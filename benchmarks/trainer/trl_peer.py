"""TRL's time and peak memory on the batch of `benchmarks.trainer.utilisation`.

    python -m benchmarks.trainer.trl_peer [--out FILE.json]

`GRPOTrainer` is handed the episodes, so neither vLLM nor a reference is in its memory.
"""

import argparse
import gc
import itertools
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.beside_peers.workload import write_model
from benchmarks.needs import require_gpu, require_package
from benchmarks.sync.random_model import SHAPES
from benchmarks.trainer.utilisation import EPISODE, EPISODES


def measure(model: Path, microbatch: int, checkpointing: bool) -> dict[str, Any]:
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    from benchmarks.beside_peers.theirs import StepClock, trainer_settings

    vocabulary, clock = SHAPES[model.name]["vocab_size"], StepClock()
    rows = torch.randint(300, vocabulary, (EPISODES, EPISODE + 1)).tolist()
    episodes = {
        "prompt_ids": [row[:1] for row in rows],
        "completion_ids": [row[1:] for row in rows],
        "logprobs": None,
    }
    settings = trainer_settings(model.parent / "trl", EPISODES, microbatch, steps=4) | {
        "num_generations": EPISODES,
        "max_completion_length": EPISODE,
        "gradient_checkpointing": checkpointing,
    }
    trainer = GRPOTrainer(
        model=str(model),
        reward_funcs=lambda completions, **_: [random.random() for _ in completions],
        args=GRPOConfig(**settings),
        train_dataset=Dataset.from_list([{"prompt": "a"}] * 4),
        rollout_func=lambda prompts, trainer: episodes,
        callbacks=[clock],
    )
    trainer.train()
    seconds = [round(later - earlier, 3) for earlier, later in itertools.pairwise(clock.ends)]
    row = {"microbatch_tokens": microbatch * EPISODE, "checkpointing": checkpointing}
    return row | {
        "seconds": seconds,
        "peak_gib": round(torch.cuda.max_memory_allocated() / 2**30, 1),
    }


def main(options: argparse.Namespace, folder: Path) -> None:
    model, rows = write_model(options.shape, "free", EPISODE, options.models or folder), []
    cases = [(each, False) for each in options.microbatches] + [(options.microbatches[0], True)]
    for microbatch, checkpointing in cases:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        left = round(torch.cuda.memory_allocated() / 2**30, 1)
        rows.append(measure(model, microbatch, checkpointing) | {"left_by_the_last_gib": left})
        print(json.dumps(rows[-1]), flush=True)
    if options.out:
        results = {"version": 1, "gpu": torch.cuda.get_device_name(), "rows": rows}
        options.out.write_text(json.dumps(results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--microbatches", nargs="+", type=int, default=(2, 4), help="in episodes")
    parser.add_argument("--shape", choices=SHAPES, default="qwen2.5-1.5b")
    parser.add_argument("--models", type=Path, help="a folder that keeps the random model")
    parser.add_argument("--out", type=Path, help="a JSON file")
    chosen = parser.parse_args()
    require_gpu()
    require_package("trl", "./run uv sync --inexact --group bench")
    with tempfile.TemporaryDirectory() as scratch:
        main(chosen, Path(scratch))
