"""Several hosts on one machine. Each has its own name, address, processes and private folder.

All of it lives in new namespaces, inside a user namespace, so it needs no root and leaves the
machine's own network alone.
"""

import functools
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil

PROGRAMS = ("ip", "unshare", "nsenter")
_OWN = ("--net", "--uts", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc")


@functools.cache
def obstacle():
    """Why hosts cannot be made here, or None."""
    if missing := [tool for tool in PROGRAMS if not shutil.which(tool)]:
        return f"needs {', '.join(missing)} (iproute2, util-linux)"
    links = "ip link add name one type veth peer name two && ip link add name hub type bridge"
    trial = ["unshare", "--user", "--map-root-user", *_OWN, "sh", "-c", links]
    result = subprocess.run(trial, capture_output=True, text=True)
    return f"needs user namespaces with veth: {result.stderr}" if result.returncode else None


class Network(ExitStack):
    """Hosts on one switch. On leaving, every process on them is killed."""

    def __init__(self, names, folder, *, real_root=False):
        """`real_root` does without the user namespace, for daemons that change their user."""
        super().__init__()
        self._new_user = () if real_root else ("--user", "--map-root-user")
        self._enter = (
            "nsenter",
            "--net",
            *(() if real_root else ("--preserve-credentials", "--user")),
        )
        self.addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
        self.folder, self.private = folder, folder / "private"
        """Every host has a folder of its own at `private`."""
        self.key_file = folder / "cluster.key"
        self._names_file = folder / "hosts"
        self._inits = {}

    def __enter__(self):
        self.private.mkdir()
        lines = (f"{address} {name}\n" for name, address in self.addresses.items())
        self._names_file.write_text("127.0.0.1 localhost\n" + "".join(lines))
        self._switch = self._hold("unshare", *self._new_user, "--net").pid
        self._on_switch("ip link add name hub type bridge && ip link set hub up")
        for name in self.addresses:
            self._add_host(name)
        return self

    def command(self, host, *words):
        spaces = ("--uts", "--mount", "--ipc", "--pid", f"--wdns={Path.cwd()}")
        return [*self._enter, *spaces, f"--target={self._inits[host]}", *map(str, words)]

    def start(self, host, *words, **options):
        return subprocess.Popen(self.command(host, *words), **options)

    def run(self, host, script):
        command = self.command(host, "sh", "-ec", script)
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def unplug(self, host):
        """Packets vanish, and neither end is told."""
        self._on_switch(f"ip link set to-{host} nomaster")

    def plug(self, host):
        self._on_switch(f"ip link set to-{host} master hub")

    def processes(self, host):
        """The command lines of what runs there."""
        own = Path(f"/proc/{self._inits[host]}/ns/pid").readlink()
        found = []
        for process in psutil.process_iter(["cmdline"]):
            try:
                there = Path(f"/proc/{process.pid}/ns/pid").readlink() == own
            except OSError:
                continue
            if there and process.pid != self._inits[host] and process.info["cmdline"]:
                found.append(process)
        return found

    def _add_host(self, name):
        holder = self._hold(*self._enter, f"--target={self._switch}", "unshare", *_OWN)
        [init] = psutil.Process(holder.pid).children()
        self._inits[name] = init.pid
        self._on_switch(
            f"ip link add name to-{name} type veth peer name eth0 netns {init.pid} && "
            f"ip link set to-{name} master hub up"
        )
        self.run(
            name,
            f"hostname {name}; ip link set lo up; ip link set eth0 up; "
            f"ip address add {self.addresses[name]}/24 dev eth0; "
            f"mount --bind {shlex.quote(str(self._names_file))} /etc/hosts; "
            f"mount -t tmpfs private {shlex.quote(str(self.private))}",
        )

    def _hold(self, *command):
        """A process that keeps its namespaces until its input closes. bash reaps orphans."""
        holder = subprocess.Popen(
            [*command, "bash", "-c", "echo; read"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.enter_context(holder)
        assert holder.stdout.readline(), f"{command} failed"
        return holder

    def _on_switch(self, script):
        subprocess.run([*self._enter, f"--target={self._switch}", "sh", "-ec", script], check=True)
