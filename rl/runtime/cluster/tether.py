"""Ends processes on other hosts when the controller lets go of them, or dies.

Monarch leaves a host's processes running, with their GPUs, when it loses the controller. So the
controller locks a shared file, and beside each process a shell waits for that lock and then kills
the process's group. The system frees the lock however the controller ends.
"""

import fcntl
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from monarch._rust_bindings.monarch_hyperactor.host_mesh import BootstrapCommand
from monarch.actor import default_bootstrap_cmd

# Monarch makes each process the leader of a group, so that -$$ is that group.
_TETHERED = """
(trap '' TERM; flock --shared "$1" true; kill -9 -$$) </dev/null >/dev/null 2>&1 &
cd "$2" && shift 2 && exec "$@"
"""


class Tether:
    def __init__(self, folder: Path) -> None:
        descriptor, name = tempfile.mkstemp(prefix="tether-", dir=folder)
        self.path, self._file = Path(name), os.fdopen(descriptor, "w")
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def command(self, variables: Mapping[str, str]) -> BootstrapCommand:
        """Starts a Monarch process in the controller's current folder."""
        plain = bootstrap_command(variables)
        words = [str(self.path), str(Path.cwd()), plain.program, *plain.args]
        return BootstrapCommand("/bin/sh", None, ["-c", _TETHERED, "tether", *words], plain.env)

    def close(self) -> None:
        self._file.close()


def bootstrap_command(variables: Mapping[str, str]) -> BootstrapCommand:
    """A process has its worker's environment, but imports what the controller does."""
    path = filter(None, [str(Path.cwd()), os.environ.get("PYTHONPATH")])
    return default_bootstrap_cmd().with_env({"PYTHONPATH": os.pathsep.join(path), **variables})
