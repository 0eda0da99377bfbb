"""What a run asks of one machine."""

from dataclasses import dataclass
from itertools import permutations, product

from rl.config.root import Config
from rl.runtime.placement import Placement, Role

Pairs = frozenset[tuple[int, int]]


@dataclass(frozen=True)
class NodeNeeds:
    ipc_pairs: Pairs = frozenset()
    """GPUs of the Generator, each with one of the Trainer that it has to read."""
    nccl_pairs: Pairs = frozenset()
    """GPUs whose ranks share an NCCL group, unless those talk over sockets."""
    engine_gpus: tuple[int, ...] = ()
    engine_tp: int = 1
    attention_backend: str | None = None
    """None where vLLM chooses."""
    head_size: int | None = None

    @classmethod
    def of(
        cls, config: Config, placement: Placement, host: str, head_size: int | None = None
    ) -> "NodeNeeds":
        def on_host(role: Role) -> tuple[int, ...]:
            return placement.gpus[role] if host in placement.hosts(role) else ()

        engine, trainer, tp = on_host("generator"), on_host("trainer"), config.generator.tp
        groups = [trainer, on_host("reference")]
        groups += [engine[first : first + tp] for first in range(0, len(engine), tp)]
        nccl = {pair for group in groups for pair in permutations(set(group), 2)}
        sync = {(reader, read) for reader, read in product(engine, trainer) if reader != read}
        transport = config.sync.transport
        if transport == "nccl" or (transport == "auto" and not placement.colocated):
            nccl |= sync
        return cls(
            frozenset(sync if transport == "cuda_ipc" else ()),
            frozenset(() if placement.nccl_over_sockets else nccl),
            engine,
            tp if engine else 1,
            _chosen_backend(config),
            head_size,
        )


def _chosen_backend(config: Config) -> str | None:
    if config.run.bitwise:
        return "FLASH_ATTN"
    arguments = config.generator.engine_arguments
    table = arguments.get("attention_config")
    name = arguments.get("attention_backend") or (isinstance(table, dict) and table.get("backend"))
    return str(name).upper() if name and str(name).upper() != "AUTO" else None
