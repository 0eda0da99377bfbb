"""Every launcher leaves a new worker alone until Monarch can deliver messages in it."""

import os
import socket
import threading
import time
from types import SimpleNamespace
from unittest import mock

import pytest

from rl.errors import KernelsmithError
from rl.runtime.cluster import allocation
from rl.runtime.cluster.kubernetes import KubernetesPods
from rl.runtime.cluster.slurm import SlurmNodes
from tests.tiny_models import config_of

HOST = "127.0.0.1"
SLURM = {"sbatch": "Submitted batch job 1", "squeue": "RUNNING n", "scontrol": HOST, "scancel": ""}


class Attached(Exception):
    pass


@pytest.fixture
def listener():
    with socket.socket() as bound:
        bound.bind((HOST, 0))
        yield bound


@pytest.fixture(params=["workers", "slurm", "kubernetes"])
def acquire(request, listener, tmp_path, monkeypatch):
    """The scheduler says at once that the host is ready."""
    port = listener.getsockname()[1]
    monkeypatch.setattr(allocation, "cluster_key", mock.Mock(side_effect=Attached))
    for program, answer in SLURM.items():
        (tmp_path / program).write_text(f"#!/bin/sh\necho {answer}\n")
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("rl.runtime.cluster.slurm._jobs", iter([0]))
    monkeypatch.setattr("kubernetes.config.load_incluster_config", mock.Mock())
    monkeypatch.setattr("kubernetes.client.CustomObjectsApi", mock.Mock())
    pods = [SimpleNamespace(ip=HOST, port=port)]
    monkeypatch.setattr(KubernetesPods, "_wait_for_ready_pods", mock.Mock(return_value=pods))

    def run(patience):
        config = config_of(cluster={"port": port, "patience": patience})
        if request.param == "workers":
            hosts = allocation.RunningWorkers(config.cluster, {HOST: 0})
        else:
            kind = SlurmNodes if request.param == "slurm" else KubernetesPods
            settings = getattr(config, request.param)
            hosts = kind(config.cluster, settings, {"a": 0}, tmp_path, tmp_path / "key")
        try:
            hosts.acquire()
        finally:
            hosts.release()

    return run


def test_a_port_that_has_just_opened_is_left_to_settle(acquire, listener):
    opened = []
    threading.Timer(0.5, lambda: (opened.append(time.monotonic()), listener.listen())).start()
    with pytest.raises(Attached):
        acquire(patience=60)
    assert opened and time.monotonic() - opened[0] >= allocation.SETTLE_SECONDS


def test_a_worker_that_never_comes_is_named(acquire):
    with pytest.raises(KernelsmithError, match=r"no worker answers at 127\.0\.0\.1, port \d+"):
        acquire(patience=1)
