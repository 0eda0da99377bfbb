"""What a launcher gives a run: a Monarch worker for each named host."""

import asyncio
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from monarch.actor import HostMesh, attach_to_workers

from rl.config.cluster import ClusterConfig
from rl.errors import UsageError
from rl.runtime.cluster.transport import cluster_key

_CONNECT_SECONDS = 5.0
_START_SECONDS = 60.0
# Monarch opens a worker's port an instant before it can deliver messages. One that arrives in
# between is lost, and that worker then never answers this controller, not even on a second attempt.
SETTLE_SECONDS = 1.0
Result = TypeVar("Result")


@dataclass(frozen=True)
class Worker:
    """Monarch's agent on a host, which starts processes there."""

    mesh: HostMesh
    address: tuple[str, int]


class Allocation(Protocol):
    def acquire(self) -> Mapping[str, Worker]:
        """By host name. Blocks, but ends soon after `release` is called from another thread."""

    def release(self) -> None:
        """Gives back whatever was asked for, however far `acquire` has come."""


class NoWorker(RuntimeError):
    def __init__(self, host: str, port: int, cause: OSError) -> None:
        super().__init__(f"no worker answers at {host}, port {port}: {cause}")
        self.host = host


class Stranger(RuntimeError):
    """What listens at a worker's port has another key, or none."""


class RunningWorkers:
    """Hosts on which the user has started `kernelsmith worker`. They outlive the run."""

    def __init__(self, cluster: ClusterConfig, hosts: Mapping[str, int]) -> None:
        self._cluster, self._port, self._hosts = cluster, cluster.port, hosts

    def acquire(self) -> Mapping[str, Worker]:
        try:
            wait_for_workers(self._hosts, self._port, self._cluster.patience)
        except NoWorker as error:
            command = f"kernelsmith worker --host {error.host} --port {self._port}"
            raise UsageError(f"{error}. Start one there with `{command}`.") from None
        try:
            return {name: attach(self._cluster, name, self._port) for name in self._hosts}
        except Stranger as error:
            raise UsageError(
                f"{error}. Copy {self._cluster.key_file} (cluster.key_file) to that host, "
                "and start its worker again, of this version and with the copy as --key-file."
            ) from None

    def release(self) -> None:
        pass


def attach(cluster: ClusterConfig, host: str, port: int) -> Worker:
    try:
        address = socket.gethostbyname(host)
        cluster_key(cluster).greet(address, port)
    except OSError as error:
        cause = getattr(error, "verify_message", error)
        raise Stranger(
            f"the worker at {host}, port {port} does not show this run's key ({cause})"
        ) from None
    # `ca` has no other value yet. The tls transport checks both ends by itself.
    url = f"tls://{address}:{port}"
    mesh = attach_to_workers(ca="trust_all_connections", workers=[url], name="host")
    return Worker(mesh, (host, port))


def worker_command(port: int, key_file: Path) -> list[str]:
    """All but --host, which the scheduler fills in."""
    return [sys.executable, "-m", "rl", "worker", "--port", str(port), "--key-file", str(key_file)]


def wait_for_workers(hosts: Iterable[str], port: int, patience: float) -> None:
    """Until it is safe to attach to them."""
    until = time.monotonic() + min(patience, _START_SECONDS)
    for host in hosts:
        while error := knock((host, port)):
            if time.monotonic() > until:
                raise NoWorker(host, port, error)
            time.sleep(0.2)
    time.sleep(SETTLE_SECONDS)


def knock(address: tuple[str, int]) -> OSError | None:
    """Why nothing answers there, or None."""
    try:
        socket.create_connection(address, _CONNECT_SECONDS).close()
    except OSError as error:
        return error
    return None


async def in_background(work: Callable[[], Result]) -> Result:
    """On a thread that does not hold up the exit, as a wait in a queue cannot be interrupted."""
    outcome: Future[Result] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
