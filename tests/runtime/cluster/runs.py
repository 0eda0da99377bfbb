"""Runs and workers on the hosts of a `Network`."""

import json
import subprocess
import sys
import time
import uuid
from pathlib import Path

import tomli_w

from tests.runs import Job

CONTROL = "control"


class JobOn(Job):
    """A job whose controller is on the host "control"."""

    def __init__(self, network, settings, *flags, module="rl.main", **options):
        self.folder = Path(settings["run"]["output_dir"])
        cluster = {"key_file": str(network.key_file)} | settings.get("cluster", {})
        config = network.folder / f"{uuid.uuid4().hex}.toml"
        config.write_text(tomli_w.dumps(settings | {"cluster": cluster}))
        self._output = config.with_suffix(".log")
        with self._output.open("w") as output:
            self.process = network.start(
                CONTROL,
                *(sys.executable, "-m", *module.split(), "--config", config, *flags),
                stdout=output,
                stderr=subprocess.STDOUT,
                **options,
            )


def start_worker(network, host):
    """In another folder than the job."""
    command = ("env", "--chdir=/", sys.executable, "-m", "rl", "worker", "--host", host)
    network.start(host, *command, "--key-file", network.key_file, stdout=subprocess.DEVNULL)


def on_workers(settings, rendezvous, **hosts):
    cluster = {"launcher": "workers", "trusted_network": True} | settings.get("cluster", {})
    sync = {"rendezvous_dir": str(rendezvous)} | settings.get("sync", {})
    return settings | {"hosts": hosts, "cluster": cluster, "sync": sync}


def actor_processes(network, host):
    return [
        each for each in network.processes(host) if "bootstrap_main" in each.info["cmdline"][-1]
    ]


def listeners(network, host):
    """The addresses of the host's TCP and UDP sockets that wait for others."""
    lines = network.run(host, "ss --listening --tcp --udp --numeric --no-header").splitlines()
    return [line.split()[4].rpartition(":")[0] for line in lines]


def ranks_of(job):
    """What tests.runtime.cluster.idle_job has printed."""
    return json.loads(job.output.partition("ranks: ")[2].splitlines()[0])


def wait_until(condition, seconds=60):
    until = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < until
        time.sleep(0.1)
