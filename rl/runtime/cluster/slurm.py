"""Hosts from SLURM, through Monarch's SlurmJob: one job, with a node for each host."""

import itertools
import shlex
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monarch.config import configured
from monarch.job import SlurmJob

from rl.config.cluster import ClusterConfig, SlurmConfig
from rl.errors import RunError, UsageError
from rl.runtime.cluster.allocation import Worker, attach, wait_for_workers, worker_command

_COMMAND_SECONDS = 120
# Monarch cannot join a new worker at the address of an old one, so each job of this process has
# a port of its own.
_jobs = itertools.count()


class SlurmNodes(SlurmJob):
    def __init__(
        self,
        cluster: ClusterConfig,
        settings: SlurmConfig,
        hosts: Mapping[str, int],
        logs: Path,
        key_file: Path,
    ) -> None:
        """`hosts` has the GPUs that each needs."""
        gpus = max(hosts.values())
        # A job that is run again would come back on nodes that this controller does not know.
        options = ["no-requeue", *[f"gpus-per-node={gpus}"] * bool(gpus), *settings.options]
        port = cluster.port + next(_jobs)
        # Monarch's own worker has no TLS. Ours takes Python's place, and ignores that one's code.
        worker = f'exec {shlex.join(worker_command(port, key_file))} --host "$SLURMD_NODENAME"'
        with configured():  # Or Monarch's job makes plain TCP the default transport.
            super().__init__(
                meshes={"hosts": len(hosts)},
                python_exe=shlex.join(["sh", "-c", worker, "worker"]),
                slurm_args=[f"--{_quoted(option)}" for option in options],
                monarch_port=port,
                job_name="kernelsmith",
                time_limit=settings.time_limit,
                partition=settings.partition,
                account=settings.account,
                exclusive=settings.exclusive,
                log_dir=str(logs),
                job_start_timeout=round(cluster.queue_timeout),
            )
        self._cluster, self._names = cluster, list(hosts)
        self._canceller: subprocess.Popen[bytes] | None = None
        self._submitting = threading.Lock()

    def acquire(self) -> Mapping[str, Worker]:
        if any(symbol.isspace() for symbol in self._log_dir):
            raise UsageError(f'Monarch cannot give sbatch a path with spaces: "{self._log_dir}".')
        with self._submitting:
            try:
                self.apply()
            except RuntimeError as error:
                raise UsageError(str(error).strip()) from None
            # Its input closes however the controller ends, even while the job is queued.
            cancel = ["sh", "-c", 'read _; scancel "$0"', str(self._slurm_job_id)]
            self._canceller = subprocess.Popen(
                cancel, stdin=subprocess.PIPE, start_new_session=True
            )
        try:
            self._prepare_client_gateway()  # It waits in the queue.
            wait_for_workers(self._all_hostnames, self._port, self._cluster.patience)
            nodes = zip(self._names, self._all_hostnames, strict=True)
            return {name: attach(self._cluster, node, self._port) for name, node in nodes}
        except RuntimeError as error:
            raise RunError(f"{error}. The job's output is in {self._log_dir}.") from None

    def release(self) -> None:
        with self._submitting:
            if self._canceller:
                self._canceller.communicate(timeout=_COMMAND_SECONDS)

    def _get_job_info_json(self, job_id: str) -> dict[str, Any] | None:
        """Monarch reads a layout of `squeue --json` that older SLURMs lack. These all have."""
        try:
            listing = _output("squeue", "--noheader", "--jobs", job_id, "--format", "%T %N")
        except subprocess.SubprocessError as error:
            if "Invalid job id" in (getattr(error, "stderr", None) or ""):
                return None
            listing = "UNKNOWN"  # A busy SLURM is no reason to give up a place in its queue.
        if not listing:
            return None
        state, _, nodes = listing.partition(" ")
        names = _output("scontrol", "show", "hostnames", nodes).split() if nodes else []
        allocation = [{"name": name} for name in names]
        return {"job_state": [state], "job_resources": {"nodes": {"allocation": allocation}}}


def _quoted(option: str) -> str:
    name, equals, value = option.partition("=")
    return name + equals + (shlex.quote(value) if value else "")


def _output(*command: str) -> str:
    done = subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=_COMMAND_SECONDS
    )
    return done.stdout.strip()
