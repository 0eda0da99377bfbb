"""The Trainer's state in PyTorch Distributed Checkpoint, which loads under any other layout."""

import zlib
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from functools import cached_property
from pathlib import Path

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor

from rl.errors import CheckpointError
from rl.training.optimiser import Optimiser
from rl.training.sharded_model import ShardedModel

State = dict[str, dict[str, Tensor]]
Checksums = dict[str, int]
"""The CRC-32 of each file, by name. DCP itself does not notice a changed byte."""

# `dcp.async_save` starts a thread for each save, and torch can crash after a thread that used
# DTensors has ended. This one lasts as long as the process.
_WRITER = ThreadPoolExecutor(1, "checkpoint")


class TrainerState:
    """The weights that learn, and their optimiser. Every method is collective."""

    def __init__(self, model: ShardedModel, optimiser: Optimiser, timeout: float) -> None:
        self._model, self._optimiser, self._timeout = model, optimiser, timeout

    def size(self) -> int:
        """The bytes of all ranks together: each weight and its two moments."""
        return 3 * sum(each.numel() * each.element_size() for each in self._model.learnt().values())

    def save(self, folder: Path) -> Future[Checksums]:
        """Returns once the state is copied to host memory, and training may go on. The future has
        the checksums of this rank's files, once all ranks have written."""
        copy = {
            name: {key: tensor.to("cpu", copy=True) for key, tensor in tensors.items()}
            for name, tensors in self._live().items()
        }
        return _WRITER.submit(_write, copy, folder, self._writers)

    def load(self, folder: Path) -> None:
        try:
            dcp.load(self._live(), checkpoint_id=folder)
        except dcp.CheckpointException as error:  # Not an Exception: it would end the process.
            raise CheckpointError(_cause(error)) from None

    @cached_property
    def _writers(self) -> dist.ProcessGroup:
        """A group on the CPU, whose collectives cannot get between those of training."""
        return dist.new_group(backend="gloo", timeout=timedelta(seconds=self._timeout))

    def _live(self) -> State:
        """The live tensors, so that loading writes into them."""
        return {
            name: {"weight": weight.detach(), **self._optimiser.moments(name)}
            for name, weight in self._model.learnt().items()
        }


def find_damage(folder: Path, checksums: Mapping[str, int]) -> str | None:
    """In this rank's share of the files."""
    own = sorted(checksums)[dist.get_rank() :: dist.get_world_size()]
    return first_damage(folder, {name: checksums[name] for name in own})


def first_damage(folder: Path, checksums: Mapping[str, int]) -> str | None:
    for name in checksums:
        try:
            if _checksum(folder / name) != checksums[name]:
                return f"{name} is not what was written"
        except OSError as error:
            return f"{name}: {error.strerror}"
    return None


def _write(state: State, folder: Path, group: dist.ProcessGroup) -> Checksums:
    # Copying ahead would have this thread use a CUDA stream.
    writer = dcp.FileSystemWriter(folder, per_thread_copy_ahead=0)
    try:
        dcp.save(state, storage_writer=writer, process_group=group)
        rank = group.rank()
        own = [*folder.glob(f"__{rank}_*.distcp"), *([folder / ".metadata"] if rank == 0 else [])]
        return {path.name: _checksum(path) for path in own}
    except dcp.CheckpointException as error:
        raise CheckpointError(_cause(error)) from None
    except OSError as error:
        raise CheckpointError(str(error)) from None
    finally:
        for tensors in state.values():  # An error's traceback would keep the copy alive.
            tensors.clear()


def _checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 24):
            total = zlib.crc32(block, total)
    return total


def _cause(error: dcp.CheckpointException) -> str:
    first, _ = next(iter(error.failures.values()))
    cause: BaseException | None = first
    # torch.save covers a full disk with a complaint about its position in the file.
    while cause is not None and not isinstance(cause, OSError):
        cause = cause.__context__
    if cause is not None and cause.strerror:
        return cause.strerror
    return f"{type(first).__name__}: {' '.join(str(first).split())[:120]}"
