"""Runs on a real SLURM of three nodes, which are network namespaces of this machine.

    python -m benchmarks.cluster.slurm [CHECK ...]

It needs root, and slurmctld, slurmd, sbatch and munged installed. The daemons listen inside the
namespaces alone and end with them. Each node claims two GPUs that are not there.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tomli_w

from benchmarks.needs import require_programs
from tests.runtime.cluster.network import PROGRAMS, Network
from tests.runtime.cluster.runs import CONTROL, JobOn, actor_processes, ranks_of, wait_until
from tests.tiny_models import write_tiny_model
from tests.toy_task import toy_settings

NODES = ("n1", "n2", "n3")
IDLE = "tests.runtime.cluster.idle_job"
SLURM_CONF = """
ClusterName=trial
SlurmctldHost=control
SlurmUser=root
AuthInfo=socket={private}/munge
StateSaveLocation={private}
SlurmdSpoolDir={private}
SlurmctldPidFile={private}/slurmctld.pid
SlurmdPidFile={private}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
MpiDefault=none
MailProg=/bin/true
GresTypes=gpu
SlurmdParameters=config_overrides
KillWait=5
NodeName=n[1-3] CPUs=2 Gres=gpu:2
PartitionName=work Nodes=ALL Default=YES
PartitionName=closed Nodes=ALL State=DOWN
"""


class Cluster:
    def __init__(self, network: Network) -> None:
        self.network, self.folder, private = network, network.folder, network.private
        (self.folder / "slurm.conf").write_text(SLURM_CONF.format(private=private))
        (self.folder / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        os.environ["SLURM_CONF"] = str(self.folder / "slurm.conf")
        self.version = self.ask("sbatch --version").split()[-1]
        # Either way it leaves this machine's control groups alone.
        plugin = "disabled" if self.version >= "24" else "cgroup/v1"
        (self.folder / "cgroup.conf").write_text(f"CgroupPlugin={plugin}\n")
        (self.folder / "key").write_bytes(os.urandom(64))
        files = " ".join(f"--{each}-file={private}/munge.{each}" for each in ("pid", "log", "seed"))
        munged = f"munged --force --key-file={self.folder}/key --socket={private}/munge {files}"
        for host in (CONTROL, *NODES):
            daemon = "slurmctld" if host == CONTROL else "slurmd"
            log = self.folder / f"{host}.log"
            network.run(host, f"{munged}; {daemon} -L {log} || {{ cat {log} >&2; false; }}")
        wait_until(lambda: self.ask("sinfo -h -p work -o '%D %t'") == "3 idle")

    def ask(self, command: str) -> str:
        return self.network.run(CONTROL, command).strip()

    def settings(self, name: str, **sections: dict[str, Any]) -> dict[str, Any]:
        common = {
            "cluster": {"launcher": "slurm", "trusted_network": True},
            "slurm": {"partition": "work", "time_limit": "20", "options": ["comment=a trial"]},
            "hosts": {"trainer": ["learn"], "generator": ["sample"], "scorer": ["judge"]},
            "sync": {"rendezvous_dir": str(self.folder)},
            "loss": {"name": "dapo"},
        }
        return toy_settings(self.folder / "model", self.folder / name, **common | sections)

    def wait_until_empty(self) -> None:
        wait_until(lambda: not self.ask("squeue -h"))
        wait_until(lambda: not any(actor_processes(self.network, node) for node in NODES))

    def signal_controller(self, number: int) -> None:
        for process in self.network.processes(CONTROL):
            if IDLE in process.info["cmdline"]:
                process.send_signal(number)


def whole_run(cluster: Cluster) -> None:
    job = JobOn(cluster.network, cluster.settings("whole")).wait()
    assert [line["step"] for line in job.lines("metrics.jsonl")] == [1, 2, 3]


def killed_controller(cluster: Cluster) -> None:
    job = JobOn(cluster.network, cluster.settings("killed"), "--stay", module=IDLE)
    assert sorted(own[0][0] for own in ranks_of(job.wait_for("ranks:")).values()) == list(NODES)
    assert cluster.ask("squeue -h -o '%P %l %k'") == "work 20:00 a trial"
    cluster.signal_controller(signal.SIGKILL)


def two_jobs_of_one_process(cluster: Cluster) -> None:
    job = JobOn(cluster.network, cluster.settings("twice"), "--twice", module=IDLE).wait()
    assert job.output.count("ranks:") == 2


def interrupted_in_the_queue(cluster: Cluster) -> None:
    settings = cluster.settings("queued", slurm={"partition": "closed"})
    job = JobOn(cluster.network, settings, module=IDLE)
    wait_until(lambda: cluster.ask("squeue -h -o %T") == "PENDING")
    cluster.signal_controller(signal.SIGINT)
    job.process.wait(20)


def unknown_partition(cluster: Cluster) -> None:
    settings = cluster.settings("unknown", slurm={"partition": "nowhere"})
    assert "invalid partition" in JobOn(cluster.network, settings, module=IDLE).wait(2).output


def gpus_are_requested(cluster: Cluster) -> None:
    run = {"device": "cuda", "output_dir": str(cluster.folder / "gpus")}
    settings = cluster.settings("gpus", run=run, trainer={"dp_shard": 2})
    assert "shows 0 GPUs" in JobOn(cluster.network, settings, module=IDLE).wait(2).output
    assert "gpu:2" in cluster.ask("squeue -h --states all --sort -i -o %b").splitlines()[0]


def unattended(cluster: Cluster) -> None:
    config, output = cluster.folder / "batch.toml", cluster.folder / "batch.out"
    config.write_text(tomli_w.dumps(cluster.settings("batch")))
    script = "examples/clusters/unattended.sbatch"
    try:
        cluster.ask(f"sbatch --wait --nodes 3 --time 20 --output {output} {script} {config}")
    except subprocess.CalledProcessError:
        sys.exit(output.read_text())
    assert (cluster.folder / "batch/model/model.safetensors").exists()


CHECKS = (
    whole_run,
    killed_controller,
    two_jobs_of_one_process,
    interrupted_in_the_queue,
    unknown_partition,
    gpus_are_requested,
    unattended,
)

if __name__ == "__main__":
    require_programs("slurmctld", "slurmd", "sbatch", "munged", *PROGRAMS)
    chosen = [{check.__name__: check for check in CHECKS}[name] for name in sys.argv[1:]]
    with (
        tempfile.TemporaryDirectory() as scratch,
        Network([CONTROL, *NODES], Path(scratch), real_root=True) as network,
    ):
        write_tiny_model(Path(scratch, "model"), "llama")
        cluster = Cluster(network)
        for check in chosen or CHECKS:
            check(cluster)
            cluster.wait_until_empty()
            print(f"SLURM {cluster.version}: {check.__name__} holds, and leaves no job", flush=True)
