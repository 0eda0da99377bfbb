"""Which role gets which GPU."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import count, islice
from typing import Literal, get_args

from rl.config.root import Config
from rl.errors import UsageError

Role = Literal["generator", "trainer", "reference", "scorer"]
ROLES: tuple[Role, ...] = get_args(Role)


@dataclass(frozen=True)
class Placement:
    device: Literal["cpu", "cuda"]
    ranks: Mapping[Role, int]
    """Of each role that is started."""
    gpus: Mapping[Role, tuple[int, ...]]
    """One for each rank; for the Scorer, all that its one process drives. Empty on a CPU."""
    forces_nccl: bool = False

    @property
    def colocated(self) -> bool:
        """Whether the Trainer and the Generator have a GPU in common."""
        return bool(set(self.gpus.get("trainer", ())) & set(self.gpus.get("generator", ())))

    @property
    def nccl_over_sockets(self) -> bool:
        """Whether an NCCL group, a role's or the weight sync's, has two ranks on one GPU."""
        doubled = any(len(set(own)) < len(own) for own in self.gpus.values())
        return doubled or (self.colocated and self.forces_nccl)

    @property
    def gpus_needed(self) -> int:
        return 1 + max((gpu for gpus in self.gpus.values() for gpu in gpus), default=-1)

    def shares_gpu(self, role: Role) -> bool:
        """Whether any rank of the role has company, of its own role or another."""
        tenants = Counter(gpu for gpus in self.gpus.values() for gpu in gpus)
        return any(tenants[gpu] > 1 for gpu in self.gpus[role])

    def meets_scorer(self, role: Role) -> bool:
        return role != "scorer" and bool(set(self.gpus[role]) & set(self.gpus.get("scorer", ())))

    def describe(self) -> str:
        lines = []
        for role, ranks in self.ranks.items():
            gpus = self.gpus[role]
            where = f"GPU {', '.join(map(str, gpus))}" if gpus else "CPU"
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
    ranks: dict[Role, int] = {"generator": config.generator.ranks, "trainer": config.trainer.ranks}
    if config.needs_reference:
        ranks["reference"] = config.reference.ranks
    ranks["scorer"] = 1
    ranks = {role: size for role, size in ranks.items() if role in roles}
    if device == "cpu":
        if config.generator.tp > 1 and "generator" in ranks:
            raise UsageError(
                f"generator.tp = {config.generator.tp} needs vLLM on GPUs, and this run is on the "
                "CPU. Use 1, and generator.replicas for more processes."
            )
        return Placement(device, ranks, dict.fromkeys(ranks, ()))

    listed: dict[Role, tuple[int, ...]] = {role: getattr(config, role).gpus for role in ranks}
    taken = {gpu for gpus in listed.values() for gpu in gpus}
    free = (gpu for gpu in count() if gpu not in taken)
    for role, gpus in listed.items():
        if role == "scorer" and config.scorer.device == "cpu":
            continue
        if gpus:
            _check_listed(role, gpus, ranks[role])
        elif config.run.placement == "dedicated":
            listed[role] = tuple(islice(free, ranks[role]))
        else:
            listed[role] = tuple(range(ranks[role]))
    return Placement(device, ranks, listed, forces_nccl=config.sync.transport == "nccl")


def _check_listed(role: Role, gpus: tuple[int, ...], ranks: int) -> None:
    setting = f"{role}.gpus = {list(gpus)}"
    if min(gpus) < 0:
        raise UsageError(f"{setting} has a negative index.")
    if role == "scorer":
        if len(set(gpus)) < len(gpus):
            raise UsageError(f"{setting} names a GPU twice.")
    elif len(gpus) != ranks:
        raise UsageError(f"{setting} must name one GPU for each rank, and the layout has {ranks}.")
