"""What a process is told about its place, and how it takes that place."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from rl.actors.placement import Placement, Role
from rl.config.root import Config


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
    store: Path
    """The file through which the ranks find one another."""
    timeout: float

    def join(self) -> None:
        """Pick the device and start the default process group."""
        import torch
        import torch.distributed as dist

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
    config: Config, placement: Placement, role: Role, scratch: Path
) -> list[tuple[RankContext, dict[str, str]]]:
    """Each process of a role, with the variables that must be set before it imports anything."""
    size = config.generator.tp if role == "generator" else placement.ranks[role]
    plans = []
    for index in range(placement.ranks[role]):
        team, rank = divmod(index, size)
        gpus = placement.gpus[role]
        own = gpus if role == "scorer" else gpus[team * size : (team + 1) * size]
        # CUDA IPC needs the Generator to see the GPUs that it reads from.
        reads = role == "generator" and (placement.colocated or config.sync.transport == "cuda_ipc")
        visible = list(dict.fromkeys(own + placement.gpus.get("trainer", ()) if reads else own))
        gpu = visible.index(own[rank]) if own else None
        context = RankContext(
            index,
            rank,
            size,
            gpu,
            placement.shares_gpu(role),
            scratch / f"{role}-{team}.store",
            config.run.call_timeout,
        )
        variables = {"CUDA_VISIBLE_DEVICES": _device_list(visible)}
        if role != "scorer":
            variables |= _model_variables(context, placement.ranks[role])
            if placement.nccl_over_sockets:
                # NCCL refuses two ranks on one GPU, unless it takes them for different hosts.
                variables["NCCL_HOSTID"] = f"{role}-{index}"
        plans.append((context, variables))
    return plans


def _model_variables(context: RankContext, ranks: int) -> dict[str, str]:
    defaults = {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        # Roles mostly take turns, so each may use every core.
        "OMP_NUM_THREADS": str(max(1, min(len(os.sched_getaffinity(0)) // ranks, 16))),
        # Threads that spin while they wait starve the other roles of a busy machine.
        "OMP_WAIT_POLICY": "PASSIVE",
    }
    return {key: os.environ.get(key, value) for key, value in defaults.items()} | {
        "RANK": str(context.rank),
        "WORLD_SIZE": str(context.world_size),
        "LOCAL_RANK": str(context.gpu or 0),
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }


def _device_list(gpus: list[int]) -> str:
    """Indices in a config count within the GPUs that the run itself was given."""
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    return ",".join(given.split(",")[gpu].strip() if given else str(gpu) for gpu in gpus)
