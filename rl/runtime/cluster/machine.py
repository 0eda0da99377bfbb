"""What the controller must know of a machine to start ranks on it."""

import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field

import psutil

from rl.errors import UsageError

# A machine's own values of these come before ours.
_RESPECTED = (
    "CUDA_VISIBLE_DEVICES",
    "GLOO_SOCKET_IFNAME",
    "NCCL_RAS_ENABLE",
    "NCCL_SOCKET_IFNAME",
    "VLLM_HOST_IP",
    "VLLM_NO_USAGE_STATS",
    "OMP_NUM_THREADS",
    "OMP_WAIT_POLICY",
)


@dataclass(frozen=True)
class Endpoint:
    """Where a machine's ranks listen."""

    interface: str = "lo"
    address: str = "127.0.0.1"


@dataclass(frozen=True)
class Machine:
    """By default, the one that this process runs on."""

    outward: Endpoint = Endpoint()
    """For the ranks that have peers on other hosts."""
    cores: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))
    variables: Mapping[str, str] = field(
        default_factory=lambda: {key: os.environ[key] for key in _RESPECTED if key in os.environ}
    )


def address_towards(peer: str) -> str:
    """The address from which this machine would reach `peer`. Nothing is sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((peer, 9))
        return probe.getsockname()[0]


def outward_endpoint(controller: str, interface: str | None) -> Endpoint:
    """On the named interface, or else on the one that leads to the controller."""
    found = [
        Endpoint(name, entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET
    ]
    own = address_towards(controller)
    for each in found:
        if each.interface == interface or (interface is None and each.address == own):
            return each
    names = ", ".join(dict.fromkeys(each.interface for each in found))
    raise UsageError(f"no interface matches {interface or own}. Set cluster.interface: {names}.")
