"""GPUs on which kernels are timed inside another library's trainer."""

import os
import stat
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from rl.errors import RunError, UsageError
from rl.runtime.gpu_owner import GpuOwner

# The longest that one rank may take over a batch.
_PATIENCE = timedelta(hours=1)


class BorrowedGpus:
    def __init__(self, gpus: Sequence[int], names: Sequence[str]) -> None:
        """`gpus` are this process's indices, and `names` what the whole machine calls them."""
        self._gpus = gpus
        # In one order, or two ranks could each hold a GPU that the other waits for.
        self._owners = [GpuOwner(_lock_folder(name)) for name in sorted(set(names))]
        self._ranks: dist.ProcessGroup | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps the Scorers of this machine's other ranks off these GPUs."""
        with ExitStack() as held:
            for owner in self._owners:
                held.enter_context(owner.scorer_turn())
            yield

    @contextmanager
    def trainer_paused(self, every_rank: bool) -> Iterator[None]:
        """With `every_rank`, all ranks call this together, and none leaves before the last is done:
        its next collective would spin on its GPU. A colocated vLLM runs in the caller's thread."""
        in_use = [i for i in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(i)]
        shared = [gpu for gpu in self._gpus if gpu in in_use]
        if shared and threading.current_thread() is not threading.main_thread():
            raise UsageError(
                f"the reward was called from a background thread, so the trainer may be at work on "
                f"GPU {shared[0]} while kernels are timed there. Name a free GPU in `gpus`."
            )
        for gpu in in_use if every_rank else shared:
            torch.cuda.synchronize(gpu)
        self._meet(every_rank)
        yield
        self._meet(every_rank)

    def _meet(self, every_rank: bool) -> None:
        if not (every_rank and dist.is_initialized() and dist.get_world_size() > 1):
            return
        try:
            if self._ranks is None:
                # On the CPU, as waiting in NCCL's barrier is itself work on the GPU.
                self._ranks = dist.new_group(backend="gloo", timeout=_PATIENCE)
            dist.barrier(self._ranks)
        except RuntimeError as error:
            raise RunError(
                f"another rank has died, or did not call the reward for this batch: {error}"
            ) from error


def _lock_folder(name: str) -> Path:
    folder = Path(tempfile.gettempdir(), f"kernelsmith-{os.getuid()}-gpu-{name.replace('/', '-')}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
        raise UsageError(f"{folder} is not a folder of yours. Remove it, or set TMPDIR.")
    return folder
