"""Only who has the cluster's key gets in. All ports are those of this file's own processes."""

import contextlib
import os
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from rl.errors import UsageError
from rl.runtime.cluster.allocation import RunningWorkers
from rl.runtime.cluster.keys import ClusterKey
from tests.runs import ROOT, Job
from tests.runtime.cluster.ports import free_port
from tests.runtime.cluster.runs import on_workers, ranks_of
from tests.tiny_models import config_of

HOST = "127.0.0.1"
IDLE = "tests.runtime.cluster.idle_job"


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """As a user starts it, with a home folder that has no key yet."""
    home, port = tmp_path_factory.mktemp("home"), free_port(HOST)
    command = [sys.executable, "-m", "rl", "worker", "--port", str(port)]
    variables = os.environ | {"HOME": str(home)}
    with subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            key_file = home / ".config/kernelsmith/cluster.key"
            yield process, {"port": port, "key_file": str(key_file)}
        finally:
            process.kill()


def listeners(pid):
    root = psutil.Process(pid)
    for member in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            yield from (tuple(each.laddr) for each in member.net_connections() if not each.raddr)


def answer_to(address, identity):
    """What OpenSSL hears from the port. Once it has admitted a client, Monarch hangs up on junk."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if identity:
        context.load_cert_chain(identity)
    with context.wrap_socket(socket.create_connection(address, 60)) as connection:
        try:
            if identity and identity.name == "ours":
                connection.sendall(bytes(64))
            connection.recv(1)
        except ssl.SSLError as error:
            return error.reason
    return "admitted"


def test_every_port_of_a_run_admits_only_the_holders_of_its_key(worker, tmp_path):
    process, cluster = worker
    settings = {"run": {"output_dir": str(tmp_path / "run"), "device": "cpu"}}
    settings |= {"cluster": cluster | {"trusted_network": False}}
    job = Job(on_workers(settings, tmp_path, scorer=[HOST]), "--stay", module=IDLE)
    try:
        job.wait_for("ranks:")
        ports = [*listeners(process.pid), *listeners(job.process.pid)]
        assert len(ports) == 2 and (HOST, cluster["port"]) in ports
        ours, theirs = tmp_path / "ours", tmp_path / "theirs"
        ours.write_bytes(ClusterKey.from_file(Path(cluster["key_file"])).identity(HOST))
        theirs.write_bytes(ClusterKey().identity(HOST))
        for address in ports:
            assert "CERTIFICATE_REQUIRED" in answer_to(address, None)
            assert "ALERT" in answer_to(address, theirs)
            assert answer_to(address, ours) == "admitted"
    finally:
        job.process.terminate()
        job.process.wait()


def test_a_run_with_another_key_is_told_what_to_copy(worker, tmp_path):
    config = config_of(cluster=worker[1] | {"launcher": "workers", "key_file": f"{tmp_path}/key"})
    with pytest.raises(UsageError, match=rf"does not show this run's key .* Copy {tmp_path}/key"):
        RunningWorkers(config.cluster, {HOST: 0}).acquire()


def test_slurms_workers_have_a_key_of_the_runs_own(tmp_path, monkeypatch):
    """The stand-in for sbatch runs the batch script that it is given."""
    (tools := tmp_path / "tools").mkdir()
    scripts = {
        "sbatch": "cat > $0.in; bash $0.in > $0.out 2>&1 & echo Submitted batch job 1",
        "srun": f'echo $$ > {tools}/pid; SLURMD_NODENAME={HOST} exec "$@"',
        "squeue": "echo RUNNING n",
        "scontrol": f"echo {HOST}",
        "scancel": f"kill -9 $(cat {tools}/pid)",
    }
    for name, script in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    settings = {
        "run": {"output_dir": str(tmp_path / "run"), "device": "cpu"},
        "hosts": {"scorer": ["judge"]},
        "sync": {"rendezvous_dir": str(tmp_path)},
        "cluster": {"launcher": "slurm", "address": HOST, "port": free_port(HOST)},
    }
    job = Job(settings, module=IDLE).wait()
    assert len(ranks_of(job)["scorer"]) == 1
    assert f"with the key {tmp_path}/kernelsmith-" in (tools / "sbatch.out").read_text()
    assert not list(tmp_path.rglob("*.key")) and not job.survivors()


def test_hosts_that_start_at_once_make_one_private_key(tmp_path):
    path = tmp_path / "new/cluster.key"
    with ThreadPoolExecutor(8) as pool:
        keys = list(pool.map(ClusterKey.from_file, [path] * 8))
    assert len({key._key.private_bytes_raw() for key in keys}) == 1
    assert list(path.parent.iterdir()) == [path] and path.stat().st_mode & 0o777 == 0o600


def test_a_key_that_others_can_read_is_refused(tmp_path):
    ClusterKey().save(path := tmp_path / "key")
    path.chmod(0o640)
    with pytest.raises(UsageError, match="chmod 600"):
        ClusterKey.from_file(path)


def test_a_file_that_is_no_key_is_refused_and_kept(tmp_path):
    (path := tmp_path / "notes").write_text("mine")
    with pytest.raises(UsageError, match="is not a cluster's key"):
        ClusterKey.from_file(path)
    assert path.read_text() == "mine"
