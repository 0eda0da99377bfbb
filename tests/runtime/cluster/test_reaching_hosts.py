"""What is said of hosts that do not answer, or are not as the controller is."""

import asyncio
import socket
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rl.__main__ import main
from rl.digests import file_digest
from rl.errors import RunError, UsageError
from rl.runtime.cluster import reaching
from rl.runtime.cluster.allocation import RunningWorkers, Worker
from rl.runtime.cluster.survey import Expectations, lacks, plugin_inputs, software
from rl.runtime.cluster.tether import Tether
from rl.runtime.cluster.transport import controller_address
from tests.tiny_models import config_of


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


class SilentHost:
    """A Monarch host mesh whose messages go unanswered."""

    def spawn_procs(self, **options):
        return SimpleNamespace(initialized=asyncio.Future())


@pytest.fixture
def reach(tmp_path, monkeypatch):
    monkeypatch.setattr(reaching, "KNOCK_SECONDS", 0.01)
    monkeypatch.setattr(reaching, "SILENT_SECONDS", 0.2)
    monkeypatch.setattr(reaching, "TRIAL_SECONDS", 0.01)

    def make(port, patience=60):
        known = reaching.Reach({"a": Worker(SilentHost(), ("127.0.0.1", port))}, tmp_path, patience)
        return lambda: asyncio.run(known.wait_for(["a"]))

    return make


def test_a_host_without_a_worker_is_told_how_to_start_one(closed_port):
    config = config_of(cluster={"port": closed_port, "patience": 1})
    with pytest.raises(UsageError, match=r"`kernelsmith worker --host 127\.0\.0\.1 --port"):
        RunningWorkers(config.cluster, {"127.0.0.1": 0}).acquire()


def test_a_worker_that_has_ended_is_not_waited_for(reach, closed_port):
    with pytest.raises(RunError, match=r"host a .* has no worker any more"):
        reach(closed_port)()


def test_an_open_port_is_not_taken_for_the_runs_own_worker(reach):
    with socket.create_server(("127.0.0.1", 0)) as new, pytest.raises(RunError, match="a reboot"):
        reach(new.getsockname()[1])()


def test_patience_is_spent_once(reach, monkeypatch):
    knocks = []
    monkeypatch.setattr(reaching, "knock", lambda address: knocks.append(address) or TimeoutError())
    attempt = reach(1, patience=0)
    for _ in range(2):
        with pytest.raises(RunError, match=r"out of reach for cluster\.patience"):
            attempt()
    assert len(knocks) == 1


def test_a_host_name_that_means_loopback_is_not_given_to_other_hosts(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "127.0.1.1")
    with pytest.raises(UsageError, match=r"Set cluster\.address"):
        controller_address(config_of(cluster={"launcher": "slurm"}))


def test_a_worker_on_a_taken_port_says_so(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["worker", "--port", str(taken.getsockname()[1])]) == 2
    assert "cannot listen on 127.0.0.1" in capsys.readouterr().err


def test_other_code_other_tasks_and_missing_locks_are_found(tmp_path):
    questions, weights = tmp_path / "one.jsonl", tmp_path / "model.safetensors"
    questions.write_text('{"question": "One?", "answer": "#### 1"}')
    weights.write_bytes(b"1234")
    config = config_of(tasks={"factory": "rl.tasks.gsm8k:tasks", "sources": [str(questions)]})
    with closing(Tether(tmp_path)) as lock:
        read, tasks = (
            {weights: file_digest(weights)},
            (config, "tasks", plugin_inputs(config, "tasks")),
        )
        same = Expectations("", None, software(), lock.path, {}, read, tmp_path, 0, False, tasks)
        assert list(lacks(same)) == []
        questions.write_text('{"question": "One?", "answer": "#### 2"}')
        weights.write_bytes(b"1235")
    found = "; ".join(lacks(replace(same, software=software() | {"kernelsmith": "older"})))
    assert "the controller older" in found and "locks" in found
    assert f'the answer of "{questions}:1"' in found and "model.safetensors differs" in found
