"""Where the controller's Monarch listens: on a Unix socket, unless a launcher is set."""

import functools
import ipaddress
import socket

from monarch.actor import enable_transport, this_host
from monarch.config import configure

from rl.cluster.machine import address_towards
from rl.cluster.settings import check_launcher_installed
from rl.config.root import Config
from rl.errors import UsageError

_TIMEOUTS = {
    # A host that has once been left without a message never answers this controller again. So
    # Monarch must keep them all through an outage; our own deadlines decide when a call has failed.
    "message_delivery_timeout": "24h",
    "channel_reconnect_timeout": "24h",
    # After an outage TCP may wait two minutes before it tries again.
    "mesh_proc_spawn_max_idle": "3m",
    "actor_spawn_max_idle": "3m",
}


def start_monarch(config: Config) -> None:
    """Before any other use of Monarch, which keeps its first transport for good."""
    if config.cluster.launcher != "local":
        check_launcher_installed(config)
        _listen_on(controller_address(config))
    this_host()  # Bound now, as Monarch's job launchers go on to change the default.


@functools.cache
def _listen_on(address: str) -> None:
    try:
        with socket.socket() as trial:
            trial.bind((address, 0))
    except OSError as error:
        raise UsageError(f"cannot listen on {address}: {error}. Set cluster.address.") from None
    enable_transport(f"tcp://{address}:0")
    configure(**_TIMEOUTS)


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
