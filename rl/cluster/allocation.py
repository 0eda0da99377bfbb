"""What a launcher gives a run: a Monarch worker for each named host."""

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol, TypeVar

from monarch.actor import HostMesh, attach_to_workers

from rl.config.root import Config
from rl.errors import UsageError

_CONNECT_SECONDS = 5.0
_START_SECONDS = 60.0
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


class RunningWorkers:
    """Hosts on which the user has started `kernelsmith worker`. They outlive the run."""

    def __init__(self, config: Config, hosts: Mapping[str, int]) -> None:
        self._port, self._hosts = config.cluster.port, hosts
        self._seconds = min(config.cluster.patience, _START_SECONDS)

    def acquire(self) -> Mapping[str, Worker]:
        until = time.monotonic() + self._seconds
        for name in self._hosts:
            while error := knock((name, self._port)):
                if time.monotonic() > until:
                    raise UsageError(
                        f"no worker answers at {name}, port {self._port}: {error}. Start one "
                        f"there with `kernelsmith worker --host {name} --port {self._port}`."
                    )
                time.sleep(0.2)
        return {name: self._attach(name) for name in self._hosts}

    def release(self) -> None:
        pass

    def _attach(self, name: str) -> Worker:
        url = f"tcp://{name}:{self._port}"
        mesh = attach_to_workers(ca="trust_all_connections", workers=[url], name="host")
        return Worker(mesh, (name, self._port))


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
