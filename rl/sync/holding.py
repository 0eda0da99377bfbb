"""A rank's live weights as matrices, addressed by blocks."""

import socket

import torch
from torch import Tensor

from rl.models.weights import Shard, Weights
from rl.sync.calls import SyncError
from rl.sync.manifest import Block, Location, Manifest, Piece


class Holding:
    """The shards that one look-up found."""

    def __init__(self, weights: Weights) -> None:
        if not weights.shards:
            raise SyncError("this rank holds no weights")
        self.weights = weights
        self.device = weights.shards[0].tensor.device
        self._layout = [
            (s.name, s.offset, s.full_shape, s.tensor.shape, s.tensor.dtype) for s in weights.shards
        ]
        self._addresses = [(s.tensor.data_ptr(), s.tensor.is_contiguous()) for s in weights.shards]

    def moved(self, earlier: "Holding") -> bool:
        """Whether the same shards now live at other addresses."""
        if self._layout != earlier._layout:
            raise SyncError("its weights changed their names, shapes or dtypes since the bind")
        return self._addresses != earlier._addresses

    def manifest(self, sent_as: torch.dtype | None = None) -> Manifest:
        pieces = []
        for shard in self.weights.shards:
            dtype = sent_as or shard.tensor.dtype
            name = str(dtype).removeprefix("torch.")
            pieces.append(Piece(_block(shard), tuple(shard.full_shape), name, dtype.itemsize))
        return Manifest(tuple(pieces), dict(self.weights.ties), _locate(self.device))

    def blocks(self) -> list[Block]:
        return [_block(shard) for shard in self.weights.shards]

    def matrices(self) -> list[Tensor]:
        return [self.view(index, block) for index, block in enumerate(self.blocks())]

    def view(self, index: int, block: Block) -> Tensor:  # [block.rows, block.columns]
        """The memory of `block`, which lies within shard `index`."""
        shard = self.weights.shards[index]
        if not shard.tensor.is_contiguous() or shard.tensor.device != self.device:
            raise SyncError(f"{shard.name} must be contiguous and on {self.device}")
        whole = _block(shard)
        matrix = shard.tensor.detach().view(whole.rows, whole.columns)
        rows = matrix.narrow(0, block.row - whole.row, block.rows)
        return rows.narrow(1, block.column - whole.column, block.columns)

    def wait(self) -> None:
        """Returns once no kernel of this process can touch the weights any more."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def _block(shard: Shard) -> Block:
    if shard.tensor.dim() not in (1, 2):
        raise SyncError(f"{shard.name} has {shard.tensor.dim()} dimensions; only 1 or 2 can sync")
    row, column = (0, *shard.offset)[-2:]
    rows, columns = (1, *shard.tensor.shape)[-2:]
    return Block(shard.name, row, column, rows, columns)


def _locate(device: torch.device) -> Location:
    if device.type != "cuda":
        return Location(socket.gethostname(), None)
    uuids = [
        str(torch.cuda.get_device_properties(i).uuid) for i in range(torch.cuda.device_count())
    ]
    reachable = frozenset(
        uuid
        for index, uuid in enumerate(uuids)
        if index == device.index or torch.cuda.can_device_access_peer(device.index, index)
    )
    return Location(socket.gethostname(), uuids[device.index], reachable)
