"""Kills actors of a real job in the middle of a step, and checks that the run is none the worse.

    python -m benchmarks.faults.kill_actors --config quickstart --json faults.json

The run has four steps, in a temporary folder. While the checkpoint of step 2 is being written, the
Generator, Scorer and ReferenceModel that `--kill` names get SIGKILL in step 3, each with a call in
flight. The Trainer or the controller gets it in step 4, so that the run resumes from that
checkpoint. Other arguments are those of `rl.main`.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
import warnings
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file

from rl.config.files import dump_config
from rl.config.flags import parse_command_line
from rl.config.root import Config
from tests.outcomes import read_lines
from tests.runs import Job
from tests.sabotage import Blow, read_blows, write_blows

STEPS = 4
BLOWS = {
    "generator": Blow("generator", "advance", 3, delay=0.005),
    "scorer": Blow("scorer", "score", 3, delay=0.0005),
    "reference": Blow("reference", "logprobs", 3, delay=0.002),
    "trainer": Blow("trainer", "step", 4, delay=0.005),
    "controller": Blow("trainer", "step", 4, delay=0.005, victim="controller"),
}


def gpu_mib() -> list[int] | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True, timeout=30, check=False)
    return [int(used) for used in answer.stdout.split() if used.isdigit()]


def follow(job: Job, began: float, timeout: float) -> list[dict[str, Any]]:
    """Each line of the job's output, with its time and the GPUs' memory in use."""
    lines: list[dict[str, Any]] = []
    while True:
        ended, now = job.process.poll() is not None, round(time.time() - began, 1)
        if new := job.output.split("\n")[len(lines) : -1]:
            print(*(f"{now:6.1f} {line}" for line in new), sep="\n", file=sys.stderr, flush=True)
            memory = gpu_mib()
            lines += [{"seconds": now, "line": line, "gpu_mib": memory} for line in new]
        if ended:
            return lines
        if now > timeout:
            job.process.kill()
        time.sleep(0.1)


def checkpoint_holds_the_model(folder: Path) -> bool:
    model = {}
    for file in folder.glob("model/*.safetensors"):
        model |= load_file(file)
    state = {name: {"weight": torch.empty(weight.shape)} for name, weight in model.items()}
    with warnings.catch_warnings(action="ignore"):  # That it runs in one process.
        dcp.load(state, checkpoint_id=folder / f"checkpoints/step-{STEPS:08d}", no_dist=True)
    return bool(model) and all(
        torch.equal(state[name]["weight"].to(weight.dtype), weight)
        for name, weight in model.items()
    )


def inspect(folder: Path, config: Config, victims: list[str], output: str) -> dict[str, bool]:
    metrics, episodes = (read_lines(folder / f"{name}.jsonl") for name in ("metrics", "episodes"))
    steps, group = list(range(1, STEPS + 1)), config.run.samples_per_prompt
    counts = [sum(each["step"] == step for each in episodes) for step in steps]
    least = config.run.prompts_per_step * group
    most = least + config.rollouts.refill_groups * group
    checks = {
        "each step once": [line["step"] for line in metrics] == steps,
        "each episode once": all(least <= count <= most for count in counts),
        "replies of the right version": all(
            0 <= each["step"] - 1 - turn["policy_version"] <= config.rollouts.max_staleness
            for each in episodes
            for turn in each["turns"]
        ),
    }
    for role in victims:
        if role != "controller":
            checks[f"the {role} was started again"] = f"Starting the {role} again" in output
    if {"trainer", "controller"} & set(victims):
        checks["resumed from the background checkpoint"] = "Resuming after step 2." in output
    if not config.trainer.lora_rank:
        checks["the last checkpoint holds the model"] = checkpoint_holds_the_model(folder)
    return checks


def measure(config: Config, victims: list[str], timeout: float, scratch: Path) -> dict[str, Any]:
    folder, plan, began = scratch / "run", scratch / "blows.json", time.time()
    settings = tomllib.loads(dump_config(config))
    settings["run"].pop("epochs", None)
    settings["run"] |= {"output_dir": str(folder), "steps": STEPS}
    settings["checkpoint"] |= {"every": 2}
    jobs = [Job(settings, module=write_blows(plan, [BLOWS[victim] for victim in victims]))]
    lines = follow(jobs[0], began, timeout)
    if "controller" in victims:
        jobs.append(Job(settings))
        lines += follow(jobs[1], began, timeout)
    checks = {
        "finished": jobs[-1].process.returncode == 0,
        "no process left": not any(job.survivors() for job in jobs),
    }
    result: dict[str, Any] = {"seconds": round(time.time() - began), "checks": checks}
    result["kills"] = {
        victim: blow.landed and blow.landed | {"time": round(blow.landed["time"] - began, 1)}
        for victim, blow in zip(victims, read_blows(plan), strict=True)
    }
    result["output"] = lines
    if checks["finished"]:
        checks |= inspect(folder, config, victims, "".join(job.output for job in jobs))
        result["hardware"] = json.loads((folder / "run.json").read_text())["hardware"]
        result["metrics"] = read_lines(folder / "metrics.jsonl")
        undone = sorted(folder.glob("logs/undone-*-metrics.jsonl"))
        result["undone_metrics"] = [line for file in undone for line in read_lines(file)]
    result["passed"] = all(checks.values())
    if not result["passed"]:
        logs = folder.glob("logs/*.log")
        result["logs"] = {log.name: log.read_text(errors="replace")[-8000:] for log in logs}
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kill", nargs="+", choices=BLOWS)
    parser.add_argument("--json", type=Path, help="where to write the whole result")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for it all")
    options, rest = parser.parse_known_args()
    victims = list(dict.fromkeys(options.kill or ["generator", "scorer", "trainer"]))
    config, _ = parse_command_line(rest, "kill_actors", __doc__, {})
    with tempfile.TemporaryDirectory(prefix="kill-actors-") as scratch:
        result = measure(config, victims, options.timeout, Path(scratch))
    if options.json:
        options.json.write_text(json.dumps(result, indent=1))
    print(json.dumps({key: result[key] for key in ("passed", "seconds", "checks", "kills")}))
    return 0 if result["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
