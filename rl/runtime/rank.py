"""What a process is told about its place, and how it takes that place."""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from rl.config.root import Config
from rl.runtime.cluster.machine import Endpoint, Machine
from rl.runtime.placement import HERE, Placement, Role
from rl.runtime.same_user import close_gloo
from rl.sync.transports.choice import ADDRESS_VARIABLE


@dataclass(frozen=True)
class RankContext:
    index: int
    """Among all the processes of the role."""
    rank: int
    """Among the ranks that share collectives: a role's, or one Generator replica's."""
    world_size: int
    gpu: int | None
    """Among the GPUs that this process sees."""
    shares_gpu: bool
    meets_scorer: bool
    """Whether kernels are timed on a GPU of its role, which must then be idle between calls."""
    store: Path
    """The file through which the ranks find one another."""
    timeout: float

    def join(self) -> None:
        """Pick the device and start the default process group."""
        import torch
        import torch.distributed as dist

        close_gloo()
        if self.gpu is not None:
            torch.cuda.set_device(self.gpu)
        dist.init_process_group(
            "gloo" if self.gpu is None else "nccl",
            store=dist.FileStore(str(self.store), self.world_size),
            rank=self.rank,
            world_size=self.world_size,
            timeout=timedelta(seconds=self.timeout),
        )

    @contextmanager
    def working(self) -> Iterator[None]:
        """On leaving, the device is done, and spare memory is back for roles that share it."""
        import torch

        yield
        if self.gpu is None:
            return_host_memory()
            return
        torch.cuda.synchronize()
        if self.shares_gpu:
            torch.cuda.empty_cache()


def return_host_memory() -> None:
    """glibc keeps what a pass has freed, where no other role can use it."""
    getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)


def plan_ranks(
    config: Config,
    placement: Placement,
    role: Role,
    scratch: Path,
    machines: Mapping[str, Machine] | None = None,
) -> list[tuple[RankContext, dict[str, str]]]:
    """Each process of a role, with the variables that must be set before it imports anything."""
    machines = machines or {HERE: Machine()}
    hosts, gpus = placement.hosts(role), placement.gpus[role]
    on_each, shares_gpu = placement.ranks[role] // len(hosts), placement.shares_gpu(role)
    meets_scorer = placement.meets_scorer(role)
    size = config.generator.tp if role == "generator" else placement.ranks[role]
    syncs_afar = role in ("trainer", "generator") and placement.sync_crosses_hosts
    has_far_peers = syncs_afar or size > on_each
    # CUDA IPC needs the Generator to see the GPUs that it reads from.
    reads = role == "generator" and (placement.colocated or config.sync.transport == "cuda_ipc")
    read = placement.gpus.get("trainer", ()) if reads and not syncs_afar else ()
    plans = []
    for index in range(placement.ranks[role]):
        replica, rank = divmod(index, size)
        machine, place = machines[hosts[index // on_each]], index % on_each
        own = gpus[place - rank : place - rank + size] if role == "generator" else gpus
        visible = list(dict.fromkeys(own + read))
        context = RankContext(
            index,
            rank,
            size,
            visible.index(gpus[place]) if gpus else None,
            shares_gpu,
            meets_scorer,
            scratch / f"{role}-{replica}.store",
            config.run.call_timeout,
        )
        variables = {"CUDA_VISIBLE_DEVICES": _device_list(visible, machine)}
        if role != "scorer":
            endpoint = machine.outward if has_far_peers else Endpoint()
            variables |= _model_variables(context, on_each, machine, endpoint)
            if syncs_afar:
                variables[ADDRESS_VARIABLE] = endpoint.address
            if placement.nccl_over_sockets:
                # NCCL refuses two ranks on one GPU, unless it takes them for different hosts.
                variables["NCCL_HOSTID"] = f"{role}-{index}"
        plans.append((context, variables))
    return plans


def _model_variables(
    context: RankContext, ranks: int, machine: Machine, endpoint: Endpoint
) -> dict[str, str]:
    defaults = {
        "GLOO_SOCKET_IFNAME": endpoint.interface,
        "NCCL_SOCKET_IFNAME": endpoint.interface,
        # Its monitor would tell any user of the machine about the job, on port 28028.
        "NCCL_RAS_ENABLE": "0",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        # Roles mostly take turns, so each may use every core.
        "OMP_NUM_THREADS": str(max(1, min(machine.cores // ranks, 16))),
        # Threads that spin while they wait starve the other roles of a busy machine.
        "OMP_WAIT_POLICY": "PASSIVE",
    }
    return {key: machine.variables.get(key, value) for key, value in defaults.items()} | {
        "RANK": str(context.rank),
        "WORLD_SIZE": str(context.world_size),
        "LOCAL_RANK": str(context.gpu or 0),
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }


def _device_list(gpus: list[int], machine: Machine) -> str:
    """Indices in a config count within the GPUs that the run, or the host's worker, was given."""
    given = machine.variables.get("CUDA_VISIBLE_DEVICES")
    return ",".join(given.split(",")[gpu].strip() if given else str(gpu) for gpu in gpus)
