"""`kernelsmith worker`: offer this machine as a host."""

import argparse
import signal
import socket
from collections.abc import Sequence

from rl.config.cluster import DEFAULT_PORT
from rl.errors import UsageError


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="kernelsmith worker",
        description='Start the processes of runs with cluster.launcher = "workers". There is no '
        "password: whoever can reach the port can run any code as you.",
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="its name in [hosts] (default: %(default)s)"
    )
    parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="default: %(default)s")
    options = parser.parse_args(arguments)
    if not 1 <= options.port <= 65535:
        parser.error("--port must be from 1 to 65535")
    try:
        with socket.create_server((options.host, options.port)) as trial:
            address = trial.getsockname()[0]
    except (OSError, TypeError) as error:
        raise UsageError(
            f"cannot listen on {options.host}, port {options.port}: {error}."
        ) from None
    if address == "0.0.0.0":
        raise UsageError("--host must be the one name or address at which runs reach this machine.")

    from monarch.actor import run_worker_loop_forever

    # Monarch has the system kill a worker's processes with it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    print(f"worker at {address}, port {options.port}", flush=True)
    run_worker_loop_forever(address=f"tcp://{address}:{options.port}", ca="trust_all_connections")
    return 0
