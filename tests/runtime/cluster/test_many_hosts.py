"""Real processes on hosts that are network namespaces."""

import json
import time
from pathlib import Path

import pytest

from tests.runtime.cluster.network import Network, obstacle
from tests.runtime.cluster.runs import (
    CONTROL,
    JobOn,
    actor_processes,
    listeners,
    on_workers,
    ranks_of,
    start_worker,
    wait_until,
)
from tests.toy_task import toy_settings

IDLE = "tests.runtime.cluster.idle_job"
HOSTS = ("one", "two", "three")


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    if reason := obstacle():
        pytest.skip(reason)
    with Network([CONTROL, *HOSTS], tmp_path_factory.mktemp("network")) as network:
        for host in HOSTS:
            start_worker(network, host)
        yield network


def actors(network):
    return [process for host in HOSTS for process in actor_processes(network, host)]


def test_a_run_on_three_hosts_outlasts_a_dropped_link(network, tiny_model, tmp_path):
    settings = toy_settings(tiny_model(), tmp_path / "run", run={"steps": 6}, loss={"name": "dapo"})
    hosts = {"trainer": ["one"], "generator": ["two"], "scorer": ["three", "two"]}
    job = JobOn(network, on_workers(settings, tmp_path, **hosts)).wait_for("step 1/6")
    network.unplug("two")
    try:
        assert set(listeners(network, "three")) == {network.addresses["three"]}
        time.sleep(2)
        assert "step 6/6" not in job.output
    finally:
        network.plug("two")
    metrics = job.wait().lines("metrics.jsonl")
    assert [line["policy_version"] for line in metrics] == [1, 2, 3, 4, 5, 6]
    # Weights that had not arrived would show as a gap.
    assert max(line["logprob/abs_diff_max"] for line in metrics) < 1e-4
    record = json.loads((job.folder / "logs/hosts.json").read_text())
    assert record["hosts"].keys() == set(HOSTS)
    wait_until(lambda: not actors(network))


def test_a_role_whose_host_stays_silent_is_started_again_once_that_is_back(network, tmp_path):
    settings = {"run": {"output_dir": str(tmp_path / "run"), "device": "cpu"}}
    settings = on_workers(settings, tmp_path, scorer=["three"])
    job = JobOn(network, settings, "--outage", module=IDLE).wait_for("ranks:")
    before = actor_processes(network, "three")
    network.unplug("three")
    try:
        job.wait_for("Starting the scorer again")
        wait_until(lambda: not set(before) & set(actor_processes(network, "three")))
        (job.folder / "logs/answer").touch()
    finally:
        network.plug("three")
    assert before and "answered by new processes: True" in job.wait().output
    wait_until(lambda: not actors(network))


def test_processes_on_other_hosts_end_with_a_killed_controller(network, tmp_path):
    settings = {"run": {"output_dir": str(tmp_path / "run"), "device": "cpu"}}
    settings = on_workers(settings | {"trainer": {"dp_shard": 4}}, tmp_path, trainer=["two", "one"])
    job = JobOn(network, settings, "--stay", module=IDLE).wait_for("ranks:")
    assert ranks_of(job)["trainer"] == [
        [host, str(rank), str(Path.cwd())] for rank, host in enumerate(["two", "two", "one", "one"])
    ]
    assert len(actors(network)) >= 4
    for process in network.processes(CONTROL):
        process.kill()
    wait_until(lambda: not actors(network))


def test_a_host_that_shares_no_folder_is_refused(network):
    private = network.private
    network.run(CONTROL, f"echo from tests.toy_task import tasks > {private}/own.py")
    settings = {"run": {"output_dir": str(private / "run"), "device": "cpu"}}
    settings |= {"tasks": {"factory": f"{private}/own.py:tasks"}}
    job = JobOn(network, on_workers(settings, private, scorer=["one"]), module=IDLE).wait(2)
    assert "host one cannot take part: it does not share sync.rendezvous_dir" in job.output
    assert "it does not share the run's folder" in job.output
    assert f'it cannot load the tasks: tasks.factory: "{private}/own.py"' in job.output


def test_a_run_without_a_launcher_listens_on_loopback_alone(network, tiny_model, tmp_path):
    """Its host has a name that leads to its network card, which libraries like to listen on."""
    settings = toy_settings(tiny_model(), tmp_path / "run", run={"steps": 4}, loss={"name": "dapo"})
    job, seen = JobOn(network, settings), set()
    while job.process.poll() is None:
        seen.update(listeners(network, CONTROL))
        time.sleep(0.25)
    job.wait()
    assert seen == {"127.0.0.1"}
