"""A copy of an engine rank's old weights, from which a failed round is undone."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rl.sync.calls import SyncError
from rl.sync.copier import copier, laid_out


class Stage:
    """Room for one copy of `live`."""

    def __init__(self, live: Sequence[Tensor]) -> None:
        size = sum(matrix.numel() for matrix in live)
        try:
            self._copies = laid_out(live[0].new_empty(size), live)
        except torch.OutOfMemoryError:
            raise SyncError(
                f"no room to stage {size * live[0].itemsize / 2**30:.1f} GiB of weights. "
                "Leave the Generator more memory, or set sync.staging = false"
            ) from None
        self.aim(live)

    def aim(self, live: Sequence[Tensor]) -> None:
        """Saves from, and restores to, this memory from now on."""
        self.save = copier(live, self._copies)
        self.restore = copier(self._copies, live)
