"""`kernelsmith worker`: offer this machine as a host."""

import argparse
import os
import signal
import socket
import threading
from collections.abc import Sequence

import psutil

from rl.config.cluster import DEFAULT_KEY_FILE, DEFAULT_PORT
from rl.errors import UsageError
from rl.paths import user_path


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="kernelsmith worker",
        description='Start the processes of runs with cluster.launcher = "workers". It admits '
        "only runs that have its key.",
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="its name in [hosts] (default: %(default)s)"
    )
    parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="default: %(default)s")
    parser.add_argument(
        "--key-file",
        type=user_path,
        default=DEFAULT_KEY_FILE,
        metavar="FILE",
        help="the runs' cluster.key_file, made if there is none (default: %(default)s)",
    )
    parser.add_argument(
        "--grace",
        type=float,
        default=75,
        help="seconds that its processes get after SIGTERM, to save (default: %(default)s)",
    )
    options = parser.parse_args(arguments)
    if not 1 <= options.port <= 65535:
        parser.error("--port must be from 1 to 65535")
    try:
        with socket.socket() as trial:  # It never listens, or a run might take it for the worker.
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((options.host, options.port))
            address = trial.getsockname()[0]
    except (OSError, TypeError) as error:
        raise UsageError(
            f"cannot listen on {options.host}, port {options.port}: {error}."
        ) from None
    if address == "0.0.0.0":
        raise UsageError("--host must be the one name or address at which runs reach this machine.")

    # Before any other thread starts, so that all of them leave the signal to this one.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=_leave_after_sigterm, args=(options.grace,), daemon=True).start()

    from monarch.actor import run_worker_loop_forever

    from rl.runtime.cluster.keys import ClusterKey
    from rl.runtime.same_user import close_monarch

    close_monarch()
    ClusterKey.from_file(options.key_file).hand_to_monarch(address)

    # Monarch has the system kill a worker's processes with it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    print(f"worker at {address}, port {options.port}, with the key {options.key_file}", flush=True)
    # `ca` has no other value yet. The tls transport checks both ends by itself.
    run_worker_loop_forever(address=f"tls://{address}:{options.port}", ca="trust_all_connections")
    return 0


def _leave_after_sigterm(grace: float) -> None:
    """A scheduler signals every process at once, and a Trainer dies with its worker."""
    signal.sigwait([signal.SIGTERM])
    psutil.wait_procs(psutil.Process().children(), timeout=max(grace, 0))
    os._exit(128 + signal.SIGTERM)
