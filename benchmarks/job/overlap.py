"""Episodes per second with and without overlap, on the CPU, for a reward of fixed latency.

python -m benchmarks.job.overlap MODEL [--latency SECONDS]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from rl.config.root import Config
from rl.types import Message, Reply

PROMPTS, SAMPLES = 2, 4


@dataclass
class SlowTask:
    id: str
    latency: float

    def prompt(self) -> list[Message]:
        return [{"role": "user", "content": f"Write about {self.id}."}]

    def score(self, reply: Reply) -> float:
        time.sleep(self.latency)
        return len(set(reply.text)) / 100


def tasks(config: Config) -> list[SlowTask]:
    return [SlowTask(id, float(config.tasks.sources[0])) for id in ("rain", "salt", "maps")]


def episodes_per_second(options: argparse.Namespace, staleness: int, folder: Path) -> float:
    settings = {
        "model.name": options.model,
        "run.output_dir": folder,
        "run.device": "cpu",
        "run.steps": options.steps,
        "run.prompts_per_step": PROMPTS,
        "run.samples_per_prompt": SAMPLES,
        "tasks.factory": "benchmarks.job.overlap:tasks",
        "tasks.sources": options.latency,
        "generator.max_new_tokens": 8,
        "scorer.workers": PROMPTS * SAMPLES,
        "trainer.learning_rate": 1e-6,
        "loss.kl_weight": 0,
        "rollouts.max_staleness": staleness,
    }
    flags = [f"--{key}={value}" for key, value in settings.items()]
    command = [sys.executable, "-m", "rl.main", "--config", "quickstart", *flags]
    subprocess.run(command, check=True, stdout=sys.stderr)
    steps = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return len(steps) * PROMPTS * SAMPLES / sum(step["time/step"] for step in steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--latency", type=float, default=4.0)
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        strict, overlapped = (
            episodes_per_second(options, bound, Path(scratch, str(bound))) for bound in (0, 1)
        )
    print(json.dumps({"strict": strict, "overlapped": overlapped, "ratio": overlapped / strict}))


if __name__ == "__main__":
    main()
