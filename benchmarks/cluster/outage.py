"""A run on network namespaces whose links drop, beside the same run on one host.

    python -m benchmarks.cluster.outage generator:20 trainer2:90 scorer1:reboot

Each argument unplugs a host for that many seconds, or kills all that runs on it and starts its
worker again. The hosts are control, generator, trainer1, trainer2, scorer1 and scorer2. The shared
folder stays in reach. A run that ends is started again with the same command.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from benchmarks.needs import refuse
from rl.types import Reply, Verdict
from tests.runtime.cluster.network import Network, obstacle
from tests.runtime.cluster.runs import CONTROL, JobOn, actor_processes, on_workers, start_worker
from tests.tiny_models import write_tiny_model
from tests.toy_task import toy_settings

WORKERS = ("generator", "trainer1", "trainer2", "scorer1", "scorer2")


def letters(task: object, reply: Reply, verdict: Verdict) -> float:
    """The tiny model writes no kernel, and would otherwise learn nothing."""
    return verdict.reward + sum(map(str.isalpha, reply.text)) / 10


def last_step(job: JobOn) -> int:
    path = job.folder / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return json.loads(lines[-1])["step"] if lines else 0


def reached(job: JobOn, step: int) -> bool:
    until = time.monotonic() + 900
    while last_step(job) < step and job.process.poll() is None and time.monotonic() < until:
        time.sleep(0.02)
    return last_step(job) >= step


def disturb(network: Network, start: Callable[[], JobOn], outages: list[str]) -> JobOn:
    job, step = start(), 0
    for host, seconds in (outage.split(":") for outage in outages):
        assert reached(job, step + 2), job.output
        if seconds == "reboot":
            for process in network.processes(host):
                process.kill()
            time.sleep(5)
        else:
            network.unplug(host)
            time.sleep(float(seconds))
        step, back = last_step(job), time.monotonic()
        start_worker(network, host) if seconds == "reboot" else network.plug(host)
        if not reached(job, step + 2):
            print(f"it ended with status {job.process.poll()}:\n{job.output}")
            job = start()
            assert reached(job, step + 2), job.output
        print(f"{host}:{seconds}: two steps done {time.monotonic() - back:.0f} s later", flush=True)
        step += 1
    return job.wait()


def main(folder: Path, options: argparse.Namespace) -> bool:
    os.environ["OMP_NUM_THREADS"] = "1"  # Sums round by the number of threads.
    token = os.environ["KERNELSMITH_TOKEN"] = secrets.token_urlsafe()
    model = write_tiny_model(folder / "model", "llama")
    sections: dict[str, Any] = {
        "run": {"steps": 4 * len(options.outages) + 4},
        "trainer": {"dp_shard": 2},
        "loss": {"name": "dapo"},
        "checkpoint": {"every": 2},
        "cluster": {"patience": options.patience},
    }
    many, alone = (toy_settings(model, folder / name, **sections) for name in ("many", "alone"))
    scorer: dict[str, Any] = {"scorer": ["scorer[1-2]"]}
    if options.server:
        scorer = {"scorer_server": "http://scorer1:8000"}
        for settings in (many, alone):
            settings["tasks"] = {"problem": "relu", "system_prompt": "", "template": "{problem}"}
            settings["scorer"] = {"device": "cpu"}
            settings["reward"] = {"function": "benchmarks.cluster.outage:letters"}
    many = on_workers(many, folder, generator=["generator"], trainer=["trainer[1-2]"], **scorer)
    with Network([CONTROL, *WORKERS], folder) as network:
        for host in WORKERS:
            start_worker(network, host)
        if options.server:
            (config := folder / "served.toml").write_text(tomli_w.dumps(many))
            serve = ("-m", "rl", "serve", "--config", config, "--host", "0.0.0.0")
            network.start("scorer1", sys.executable, *serve, stdout=subprocess.DEVNULL)
        jobs = [disturb(network, partial(JobOn, network, many), options.outages)]
        print(jobs[0].output)
        time.sleep(2)
        left = [process for host in WORKERS for process in actor_processes(network, host)]
        jobs.append(JobOn(network, alone).wait())
    weights = {(job.folder / "model/model.safetensors").read_bytes() for job in jobs}
    rewards = {tuple(line["reward/mean"] for line in job.lines("metrics.jsonl")) for job in jobs}
    stored = (file.read_bytes() for file in jobs[0].folder.rglob("*") if file.is_file())
    findings = {
        "the weights and rewards are those of the run on one host": len(weights | rewards) == 2,
        "no process is left": not left,
        "the token is not in the run's folder": all(token.encode() not in each for each in stored),
    }
    print("\n".join(f"{claim}: {holds}" for claim, holds in findings.items()))
    return all(findings.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outages", nargs="*", metavar="HOST:SECONDS")
    parser.add_argument("--patience", type=float, default=600, help="cluster.patience")
    parser.add_argument("--server", action="store_true", help="scorer1 runs `kernelsmith serve`")
    options = parser.parse_args()
    if need := obstacle():
        refuse(f"this benchmark {need.strip()}")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch), options))
