"""The `[hosts]`, `[cluster]`, `[slurm]` and `[kubernetes]` sections."""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from rl.config.limits import above, between
from rl.errors import UsageError

DEFAULT_PORT = 26600
DEFAULT_KEY_FILE = "~/.config/kernelsmith/cluster.key"
_MOST_HOSTS = 10_000
_HOST = re.compile(r"([A-Za-z0-9][\w.-]*)(?:\[(\d{1,9})-(\d{1,9})\]([\w.-]*))?", re.ASCII)


@dataclass(frozen=True)
class HostsConfig:
    """Where each role runs. "gpu[0-3]" is four hosts; a role without any runs on this machine."""

    generator: tuple[str, ...] = ()
    """The hosts that share the Generator's replicas equally."""
    trainer: tuple[str, ...] = ()
    """The hosts that share the Trainer's ranks equally."""
    reference: tuple[str, ...] = ()
    """The hosts that share the ReferenceModel's ranks equally."""
    scorer: tuple[str, ...] = ()
    """The hosts that judge kernels."""
    scorer_server: str | None = None
    """The URL of a `kernelsmith serve` that judges them instead."""

    def __post_init__(self) -> None:
        named = self.named
        if self.scorer_server is not None:
            _check_server(self.scorer_server)
            if "scorer" in named:
                raise UsageError("hosts.scorer and hosts.scorer_server are both set. Keep one.")

    @property
    def named(self) -> dict[str, tuple[str, ...]]:
        """The hosts of each role that has any, with ranges written out."""
        roles = ("generator", "trainer", "reference", "scorer")
        listed = {role: getattr(self, role) for role in roles}
        return {role: _expanded(f"hosts.{role}", own) for role, own in listed.items() if own}


@dataclass(frozen=True)
class ClusterConfig:
    """How the hosts are found and reached."""

    launcher: Literal["local", "workers", "slurm", "kubernetes"] = "local"
    """Any but "local" opens ports to the network. "workers" joins `kernelsmith worker` hosts."""
    port: int = DEFAULT_PORT
    """Where each host's worker listens."""
    key_file: str = DEFAULT_KEY_FILE
    """The key that `kernelsmith worker` hosts have too. It is made if there is none."""
    trusted_network: bool = False
    """Allow what is not encrypted between hosts: gloo, NCCL, and a token or key sent by http://."""
    address: str | None = None
    """This machine's address, as the hosts reach it. Unset: it is worked out."""
    interface: str | None = None
    """Each host's network interface for gloo and NCCL. Unset: the one towards this machine."""
    patience: float = 600.0
    """Seconds for which a host or `hosts.scorer_server` may be out of reach."""
    queue_timeout: float = 86400.0
    """Seconds to wait for SLURM or Kubernetes to give the hosts."""
    gpu_memory_gib: float | None = None
    """The memory of one GPU, to check a config where the GPUs cannot be seen."""

    def __post_init__(self) -> None:
        between("cluster.port", self.port, 1, 65535)
        between("cluster.patience", self.patience, 1, 36000)
        between("cluster.queue_timeout", self.queue_timeout, 1, 1e8)
        if self.gpu_memory_gib is not None:
            above("cluster.gpu_memory_gib", self.gpu_memory_gib, 0)


@dataclass(frozen=True)
class SlurmConfig:
    """The allocation that `cluster.launcher = "slurm"` asks for: a node for each host."""

    partition: str | None = None
    """By default the cluster's."""
    account: str | None = None
    """By default the user's."""
    time_limit: str | None = None
    """As sbatch writes it, such as "2-00:00:00". By default the partition's."""
    exclusive: bool = True
    """Keep other jobs off the nodes."""
    options: tuple[str, ...] = ()
    """Further options of sbatch without their dashes, such as "qos=high"."""

    def __post_init__(self) -> None:
        for key in ("partition", "account", "time_limit"):
            value = getattr(self, key)
            if value is not None and not re.fullmatch(r"\S+", value):
                raise UsageError(f"slurm.{key} = {value!r} must be one word.")
        for option in self.options:
            if not re.fullmatch(r"[a-z][a-z-]+(=[^\n\r]+)?", option):
                raise UsageError(f'slurm.options: {option!r} must look like "qos=high".')


@dataclass(frozen=True)
class KubernetesConfig:
    """The pods that `cluster.launcher = "kubernetes"` asks for: one for each host."""

    namespace: str = "default"
    """Where the pods are made."""
    image: str | None = None
    """The image that this controller runs in too."""
    volume_claim: str | None = None
    """The ReadWriteMany claim that this controller has mounted too."""
    mount_path: str = "/shared"
    """Where that claim is mounted."""
    resources: tuple[str, ...] = ()
    """What each pod needs beside its GPUs, such as "cpu=32" and "memory=256Gi"."""
    node_selector: tuple[str, ...] = ()
    """Labels that a pod's node must have, as "key=value"."""

    def __post_init__(self) -> None:
        if not self.mount_path.startswith("/"):
            raise UsageError(f'kubernetes.mount_path = "{self.mount_path}" must start with "/".')
        for key in ("resources", "node_selector"):
            for pair in getattr(self, key):
                if not re.fullmatch(r"[^=\s]+=[^=\s]+", pair):
                    raise UsageError(f'kubernetes.{key}: {pair!r} must look like "name=value".')


def _expanded(key: str, patterns: tuple[str, ...]) -> tuple[str, ...]:
    names: list[str] = []
    for pattern in patterns:
        if not (match := _HOST.fullmatch(pattern)):
            raise UsageError(f'{key}: {pattern!r} is neither a name nor a range like "gpu[0-3]".')
        stem, first, last, tail = match.groups()
        if first is None:
            names.append(stem)
            continue
        numbers = range(int(first), int(last) + 1)
        if not 0 < len(numbers) <= _MOST_HOSTS:
            raise UsageError(f'{key}: "{pattern}" must count upwards, over {_MOST_HOSTS} at most.')
        names += (f"{stem}{number:0{len(first)}}{tail}" for number in numbers)
    if len(set(names)) < len(names):
        raise UsageError(f"{key} names a host twice.")
    return tuple(names)


def _check_server(url: str) -> None:
    # The URL is not repeated in these, in case it holds a secret.
    if set(url) & set("@?#"):
        raise UsageError(
            "hosts.scorer_server must hold no login or query, as the config is stored with the "
            "run. Put the token in KERNELSMITH_TOKEN."
        )
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError('hosts.scorer_server must look like "http://HOST:8000".')
