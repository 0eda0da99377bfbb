"""The `[sync]` section."""

from dataclasses import dataclass
from typing import Literal

from rl.config.limits import between


@dataclass(frozen=True)
class SyncConfig:
    """How the Trainer's weights reach the Generator."""

    transport: Literal["auto", "cuda_ipc", "nccl", "gloo"] = "auto"
    """auto: CUDA IPC where the roles share GPUs, NCCL between GPUs, gloo on the CPU."""
    staging: bool = True
    """Keep a copy of each engine rank's old weights, so that a failed sync can be undone."""
    bucket_mib: float = 64.0
    """The largest message of NCCL and gloo, and so the size of each rank's buffer."""
    deadline: float = 120.0
    """Seconds that a rank may take over one phase of a sync."""
    rendezvous_dir: str | None = None
    """A folder that all hosts share, where ranks find one another. Needed with `[hosts]`."""

    def __post_init__(self) -> None:
        between("sync.bucket_mib", self.bucket_mib, 1e-6, 1 << 16)
        between("sync.deadline", self.deadline, 1e-3, 1e6)
