"""A run on network namespaces whose links drop, beside the same run on one host.

    python -m benchmarks.cluster.outage generator:10 trainer2:90

Each argument unplugs a host for that many seconds, two steps after the outage before it. The hosts
are control, generator, trainer1, trainer2, scorer1 and scorer2. The shared folder stays in reach.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from tests.cluster.network import Network
from tests.cluster.runs import CONTROL, JobOn, actor_processes, on_workers, start_workers
from tests.tiny_models import write_tiny_model
from tests.toy_task import toy_settings

HOSTS = {
    "generator": ["generator"],
    "trainer": ["trainer1", "trainer2"],
    "scorer": ["scorer1", "scorer2"],
}


def last_step(job: JobOn) -> int:
    path = job.folder / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return json.loads(lines[-1])["step"] if lines else 0


def wait_for_step(job: JobOn, step: int) -> None:
    until = time.monotonic() + 600
    while last_step(job) < step:
        if job.process.poll() is not None or time.monotonic() > until:
            sys.exit(f"step {step} was not reached:\n{job.output}")
        time.sleep(0.02)


def main(folder: Path) -> None:
    outages = [argument.split(":") for argument in sys.argv[1:]]
    os.environ["OMP_NUM_THREADS"] = "1"  # Sums round by the number of threads.
    model = write_tiny_model(folder / "model", "llama")
    sections = {
        "run": {"steps": 4 * len(outages) + 4},
        "trainer": {"dp_shard": 2},
        "loss": {"name": "dapo"},
        "checkpoint": {"every": 2},
    }
    workers = [host for hosts in HOSTS.values() for host in hosts]
    with Network([CONTROL, *workers], folder) as network:
        start_workers(network)
        settings = toy_settings(model, folder / "many", **sections)
        job, step = JobOn(network, on_workers(settings, folder, **HOSTS)), 0
        for host, seconds in outages:
            wait_for_step(job, step + 2)
            network.unplug(host)
            time.sleep(float(seconds))
            step, back = last_step(job), time.monotonic()
            network.plug(host)
            wait_for_step(job, step + 1)
            delay = time.monotonic() - back
            print(f"{host} unplugged for {seconds} s: step {step + 1} ended {delay:.0f} s later")
        print(job.wait().output)
        time.sleep(2)
        print("processes left:", sum(len(actor_processes(network, host)) for host in workers))
        alone = JobOn(network, toy_settings(model, folder / "alone", **sections)).wait()
    weights = {(each.folder / "model/model.safetensors").read_bytes() for each in (job, alone)}
    rewards = [
        [line["reward/mean"] for line in each.lines("metrics.jsonl")] for each in (job, alone)
    ]
    same = len(weights) == 1 and rewards[0] == rewards[1]
    print("weights and rewards equal those of the run on one host:", same)
    sys.exit(not same)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
