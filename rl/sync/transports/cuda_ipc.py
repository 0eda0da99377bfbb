"""CUDA IPC: the Generator maps the Trainer's memory once, and reads its blocks from there.

One kernel reshards and casts them straight into the live parameters, so there is no buffer.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import rebuild_cuda_tensor, reduce_tensor

from rl.sync.copier import Copier, copier
from rl.sync.transports.link import Link

if TYPE_CHECKING:
    from rl.sync.transports.link import Views


class IpcOutlet:
    def __init__(self, link: Link) -> None:
        self._buckets = link.buckets

    def aim(self, views: Views) -> dict[int, Any]:
        handles: dict[int, list[Any]] = defaultdict(list)
        for bucket, blocks in zip(self._buckets, views, strict=True):
            handles[bucket.receiver] += [reduce_tensor(block)[1] for block in blocks]
        return dict(handles)

    def send(self) -> None:
        """The receivers do the reading."""

    def close(self) -> None:
        """torch frees shared memory once its last reader lets go."""


class IpcInlet:
    def __init__(self, link: Link, device: torch.device) -> None:
        self._buckets = link.buckets
        self._device = device
        self._sources: dict[int, list[Tensor]] = {}
        self._targets: dict[int, list[Tensor]] = {}
        self._copy: Copier | None = None

    def aim(self, views: Views) -> None:
        self._targets, self._copy = defaultdict(list), None
        for bucket, blocks in zip(self._buckets, views, strict=True):
            self._targets[bucket.sender] += blocks

    def receive(self, parcels: dict[int, Any]) -> None:
        for sender, handles in parcels.items():
            self._sources[sender] = [self._open(handle) for handle in handles]
        if parcels or self._copy is None:
            sources = [block for sender in self._targets for block in self._sources[sender]]
            targets = [block for blocks in self._targets.values() for block in blocks]
            self._copy = copier(sources, targets)
        self._copy()

    def close(self) -> None:
        torch.cuda.synchronize(self._device)
        self._sources, self._copy = {}, None

    def _open(self, handle: tuple[Any, ...]) -> Tensor:
        # The handle names the GPU by its index in the Trainer's process. Opened on this rank's
        # own GPU it is valid whatever the numbering, and CUDA turns on peer access if need be.
        arguments = inspect.signature(rebuild_cuda_tensor).bind(*handle).arguments
        return rebuild_cuda_tensor(**arguments | {"storage_device": self._device.index})
