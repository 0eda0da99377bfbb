"""Where the controller's Monarch listens, and how long it waits."""

import functools
import ipaddress
import socket
from typing import TYPE_CHECKING

from monarch.actor import enable_transport, this_host
from monarch.config import configure

from rl.config.cluster import ClusterConfig
from rl.config.root import Config
from rl.errors import UsageError
from rl.paths import user_path
from rl.runtime.cluster.machine import address_towards
from rl.runtime.cluster.settings import check_launcher_installed
from rl.runtime.same_user import close_monarch

if TYPE_CHECKING:
    from rl.runtime.cluster.keys import ClusterKey

# Monarch's clocks run on while the controller is paused or a link is down. Our own deadlines decide
# when a call has failed, and the system or a tether ends the processes of a dead controller.
_NEVER = "30d"
# After an outage TCP may wait two minutes before it tries again.
_LONG = "3m"
_TIMEOUTS = {
    # A host that has once been left without a message never answers this controller again.
    "message_delivery_timeout": _NEVER,
    "channel_reconnect_timeout": _NEVER,
    "mesh_orphan_timeout": _NEVER,
    "supervision_watchdog_timeout": _NEVER,
    "host_spawn_ready_timeout": _LONG,
    "mesh_attach_config_timeout": _LONG,
    "mesh_proc_spawn_max_idle": _LONG,
    "actor_spawn_max_idle": _LONG,
}


def start_monarch(config: Config) -> None:
    """Before any other use of Monarch, which keeps its first transport for good."""
    close_monarch()
    local = config.cluster.launcher == "local"
    if not local:
        check_launcher_installed(config.cluster.launcher)
        _listen_on(controller_address(config), cluster_key(config.cluster))
    # Only silence tells that another host is lost. On this one we watch the processes ourselves.
    silence = _NEVER if local else _LONG
    configure(**_TIMEOUTS, get_actor_state_max_idle=silence, get_proc_state_max_idle=silence)
    this_host()


def cluster_key(settings: ClusterConfig) -> "ClusterKey":
    """Workers that outlive the run have the user's key. Those that it starts get one of its own."""
    return _key_in(settings.key_file if settings.launcher == "workers" else None)


@functools.cache
def _key_in(file: str | None) -> "ClusterKey":
    from rl.runtime.cluster.keys import (
        ClusterKey,  # A run on one machine has no need of its imports.
    )

    return ClusterKey() if file is None else ClusterKey.from_file(user_path(file))


@functools.cache
def _listen_on(address: str, key: "ClusterKey") -> None:
    try:
        with socket.socket() as trial:
            trial.bind((address, 0))
    except OSError as error:
        raise UsageError(f"cannot listen on {address}: {error}. Set cluster.address.") from None
    key.hand_to_monarch(address)
    enable_transport(f"tls://{address}:0")


def controller_address(config: Config) -> str:
    settings = config.cluster
    name = settings.address or socket.gethostname()
    try:
        if settings.address is None and settings.launcher == "workers":
            name = next(iter(config.hosts.named.values()))[0]
            return address_towards(name)
        address = socket.gethostbyname(name)
    except (OSError, UnicodeError) as error:
        raise UsageError(f'there is no way to "{name}": {error}.') from None
    found = ipaddress.ip_address(address)
    if found.is_unspecified or (found.is_loopback and settings.address is None):
        raise UsageError(
            f'"{name}" is {address}, at which no other host can reach this one. Set '
            "cluster.address to this machine's address in the cluster."
        )
    return address
