"""Times start-up, resume and the report of a run, and of one with ten times as much in it.

    python -m benchmarks.faults.scaling [--problems 200] [--kernels]

On the CPU, with a tiny model. Each problem is met once, with four episodes. Problems are plug-in
tasks whose every reply is a correct, timed kernel, so that kernels/ and the report are full. With
`--kernels` they are problem files, which the Scorer checks at each start. Start-up and resume last
from the command to its first finished step. Exits with 1 if any takes over ten times as long.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl.config.root import Config
from rl.types import Message, Reply, Verdict

PROBLEM = """import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x) * {factor}


def get_inputs():
    return [torch.randn(64, 64)]
"""
SOLUTION = Path(__file__).parents[2] / "tests/solutions/softmax.py"


@dataclass
class AlwaysSolved:
    id: str

    def prompt(self) -> list[Message]:
        return [{"role": "user", "content": self.id}]

    def score(self, reply: Reply) -> Verdict:
        speedup = 1 + reply.seed % 100 / 100
        return Verdict("correct", speedup, speedup=speedup, code=SOLUTION.read_text())


def tasks(config: Config) -> list[AlwaysSolved]:
    return [AlwaysSolved(f"task_{number}") for number in range(int(os.environ["SCALING_TASKS"]))]


def measure(scratch: Path, problems: int, per_step: int, kernels: bool) -> dict[str, Any]:
    from tests.runs import Job
    from tests.sabotage import Blow, write_blows
    from tests.tiny_models import write_tiny_model
    from tests.toy_task import toy_settings

    os.environ["SCALING_TASKS"], steps = str(problems), problems // per_step
    settings = toy_settings(
        write_tiny_model(scratch / "model", "llama", max_position_embeddings=8192),
        scratch / "run",
        run={"steps": steps, "prompts_per_step": per_step, "samples_per_prompt": 4},
        tasks={"factory": "benchmarks.faults.scaling:tasks"},
        generator={"max_new_tokens": 2},
        trainer={"learning_rate": 1e-4},
        loss={"kl_weight": 0},
    )
    if kernels:
        (scratch / "problems").mkdir()
        for number in range(problems):
            (scratch / f"problems/p{number}.py").write_text(PROBLEM.format(factor=number + 2))
        settings["tasks"] = {"sources": [str(scratch / "problems")], "system_prompt": ""}
        settings["tasks"]["template"] = "{problem}"

    def time_to_step(step: int, *blows: Blow) -> dict[str, float]:
        began = time.monotonic()
        job = Job(settings, module=write_blows(scratch / "blows.json", blows))
        job.wait_for(f" {step}/{steps}")
        wall = time.monotonic() - began
        cpu = sum(sum(each.cpu_times()[:4]) for each in job.processes())
        job.wait(130 if blows else 0)
        return {"wall": round(wall, 1), "cpu": round(cpu, 1)}

    stop = Blow("trainer", "step", steps - 2, victim="controller", signal="SIGTERM")
    result = {"start-up": time_to_step(1, stop), "resume": time_to_step(steps - 1)}
    began, before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    report = [sys.executable, "-m", "rl", "report", str(scratch / "run")]
    subprocess.run(report, check=True, stdout=subprocess.DEVNULL, timeout=600)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return result | {"report": {"wall": round(time.monotonic() - began, 1), "cpu": round(cpu, 1)}}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=200, help="in the smaller run; 4 or more")
    parser.add_argument("--kernels", action="store_true")
    options, results = parser.parse_args(), {}
    for problems in (options.problems, 10 * options.problems):
        with tempfile.TemporaryDirectory(prefix="scaling-") as scratch:
            per_step = options.problems // 4
            results[problems] = measure(Path(scratch), problems, per_step, options.kernels)
    small, large = results.values()
    ratios = {
        phase: {clock: round(large[phase][clock] / value, 1) for clock, value in seconds.items()}
        for phase, seconds in small.items()
    }
    print(json.dumps({"seconds": results, "ratios": ratios}))
    return 0 if all(ratio <= 10 for each in ratios.values() for ratio in each.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
