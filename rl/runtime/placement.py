"""Which role gets which hosts and GPUs."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice
from typing import Literal, NamedTuple, get_args

from rl.config.root import Config
from rl.errors import UsageError

Role = Literal["generator", "trainer", "reference", "scorer"]
ROLES: tuple[Role, ...] = get_args(Role)
# The controller's own machine, among the names of hosts.
HERE = ""


class Card(NamedTuple):
    host: str
    gpu: int

    def __str__(self) -> str:
        return f"GPU {self.gpu}" + (f" of {self.host}" if self.host != HERE else "")


@dataclass(frozen=True)
class Placement:
    device: Literal["cpu", "cuda"]
    ranks: Mapping[Role, int]
    """Of each role that is started. The Scorer has one on each of its hosts."""
    gpus: Mapping[Role, tuple[int, ...]]
    """On each of the role's hosts: one for each rank there, or all that the Scorer drives there.
    Empty on a CPU."""
    forces_nccl: bool = False
    remote: Mapping[Role, tuple[str, ...]] = field(default_factory=dict)
    """The hosts of each role that does not run here. Each has an equal run of its ranks."""

    def hosts(self, *roles: Role) -> tuple[str, ...]:
        """Of these roles, or else of all."""
        started = (role for role in roles or self.ranks if role in self.ranks)
        return tuple({host: 0 for role in started for host in self.remote.get(role, (HERE,))})

    def cards(self, role: Role) -> list[Card]:
        return [Card(host, gpu) for host in self.hosts(role) for gpu in self.gpus[role]]

    @property
    def all_cards(self) -> list[Card]:
        """Each once for every rank or Scorer on it."""
        return [card for role in self.ranks for card in self.cards(role)]

    @cached_property
    def colocated(self) -> bool:
        """Whether the Trainer and the Generator have a GPU in common."""
        return bool(set(self.cards("trainer")) & set(self.cards("generator")))

    @cached_property
    def sync_crosses_hosts(self) -> bool:
        syncs = {"trainer", "generator"} <= self.ranks.keys()
        return syncs and len(self.hosts("trainer", "generator")) > 1

    @cached_property
    def nccl_over_sockets(self) -> bool:
        """Whether an NCCL group, a role's or the weight sync's, has two ranks on one GPU."""
        doubled = any(len(set(own)) < len(own) for own in self.gpus.values())
        return doubled or (self.colocated and (self.forces_nccl or self.sync_crosses_hosts))

    @property
    def gpus_needed(self) -> int:
        return sum(self.gpus_on(host) for host in self.hosts())

    def gpus_on(self, host: str) -> int:
        """How many the host must show."""
        there = (role for role in self.ranks if host in self.hosts(role))
        return 1 + max((gpu for role in there for gpu in self.gpus[role]), default=-1)

    def shares_gpu(self, role: Role) -> bool:
        """Whether any rank of the role has company, of its own role or another."""
        tenants = Counter(self.all_cards)
        return any(tenants[card] > 1 for card in self.cards(role))

    def meets_scorer(self, role: Role) -> bool:
        return role != "scorer" and bool(set(self.cards(role)) & set(self.cards("scorer")))

    def describe(self) -> str:
        lines = []
        for role, ranks in self.ranks.items():
            gpus = self.gpus[role]
            where = f"GPU {', '.join(map(str, gpus))}" if gpus else "CPU"
            if hosts := self.remote.get(role):
                shown = hosts if len(hosts) <= 4 else (hosts[0], "...", hosts[-1])
                where += f" of {'each of ' * (len(hosts) > 1)}{', '.join(shown)}"
            notes = " (shared)" if self.shares_gpu(role) else ""
            lines.append(f"{role:<10} {ranks} process{'es' if ranks > 1 else '  '}  {where}{notes}")
        if self.ranks.keys() == set(ROLES) - {"reference"}:
            lines.append("reference  not started, as the KL weight is 0")
        if self.nccl_over_sockets:
            lines.append("NCCL ranks share a GPU, so all of them talk over sockets, which is slow.")
        return "\n".join(lines)


def place(
    config: Config, device: Literal["cpu", "cuda"], roles: Collection[Role] = ROLES
) -> Placement:
    named = config.hosts.named
    ranks: dict[Role, int] = {"generator": config.generator.ranks, "trainer": config.trainer.ranks}
    if config.needs_reference:
        ranks["reference"] = config.reference.ranks
    ranks["scorer"] = len(named.get("scorer", (HERE,)))
    ranks = {role: size for role, size in ranks.items() if role in roles}
    remote = {role: named[role] for role in ranks if role in named}
    for role, hosts in remote.items():
        # A replica's ranks talk after every layer of every token, so it stays on one host.
        parts = config.generator.replicas if role == "generator" else ranks[role]
        if parts % len(hosts):
            noun, key = ("replica", "replicas") if role == "generator" else ("rank", "dp_shard")
            raise UsageError(
                f"the {len(hosts)} hosts of hosts.{role} cannot share its {parts} "
                f"{noun}{'s' * (parts > 1)} equally. Change {role}.{key}, or the hosts."
            )
    if device == "cpu":
        if config.generator.tp > 1 and "generator" in ranks:
            raise UsageError(
                f"generator.tp = {config.generator.tp} needs vLLM on GPUs, and this run is on the "
                "CPU. Use 1, and generator.replicas for more processes."
            )
        return Placement(device, ranks, dict.fromkeys(ranks, ()), remote=remote)

    gpus = _choose_gpus(config, ranks, {role: remote.get(role, (HERE,)) for role in ranks})
    placement = Placement(device, ranks, gpus, config.sync.transport == "nccl", remote)
    if ranks.get("scorer", 1) > 1 and placement.shares_gpu("scorer"):
        raise UsageError(
            "a Scorer on several hosts needs GPUs of its own. List them in scorer.gpus, or use "
            'run.placement = "dedicated".'
        )
    if config.sync.transport == "cuda_ipc" and placement.sync_crosses_hosts:
        raise UsageError('sync.transport = "cuda_ipc" cannot cross hosts. Use "auto".')
    return placement


def _choose_gpus(
    config: Config, ranks: Mapping[Role, int], hosts: Mapping[Role, tuple[str, ...]]
) -> dict[Role, tuple[int, ...]]:
    listed: dict[Role, tuple[int, ...]] = {role: getattr(config, role).gpus for role in ranks}
    wanting = list(ranks)
    if "scorer" in ranks and (config.scorer.device == "cpu" or config.hosts.scorer_server):
        wanting.remove("scorer")
        listed["scorer"] = ()
    for role in wanting:
        on_each = ranks[role] // len(hosts[role])
        if listed[role]:
            _check_listed(role, listed[role], on_each, len(hosts[role]))
        elif config.run.placement == "dedicated":
            neighbours = (other for other in ranks if set(hosts[other]) & set(hosts[role]))
            taken = {gpu for other in neighbours for gpu in listed[other]}
            listed[role] = tuple(islice((gpu for gpu in count() if gpu not in taken), on_each))
        else:
            listed[role] = tuple(range(on_each))
    return listed


def _check_listed(role: Role, gpus: tuple[int, ...], ranks: int, hosts: int) -> None:
    setting = f"{role}.gpus = {list(gpus)}"
    if min(gpus) < 0:
        raise UsageError(f"{setting} has a negative index.")
    if role == "scorer":
        if len(set(gpus)) < len(gpus):
            raise UsageError(f"{setting} names a GPU twice.")
    elif len(gpus) != ranks:
        raise UsageError(
            f"{setting} must name one GPU for each rank, and the layout has {ranks}"
            f"{' on each host' * (hosts > 1)}."
        )
