"""NCCL and gloo: blocks are packed into one buffer, sent, and unpacked, a bucket at a time."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import torch

from rl.sync.copier import Copier, copier, laid_out
from rl.sync.transports.channels import GlooChannel, NcclChannel
from rl.sync.transports.link import Link

if TYPE_CHECKING:
    from rl.sync.transports.link import Views


class _BucketEnd:
    def __init__(
        self, link: Link, rank: int, peers: list[int], device: torch.device, dtype: torch.dtype
    ) -> None:
        self._deadline = link.deadline
        size = max((bucket.size for bucket in link.buckets), default=0)
        self._buffer = torch.empty(size, dtype=dtype, device=device)
        self._messages = [self._buffer[: bucket.size].view(torch.uint8) for bucket in link.buckets]
        self._peers = peers
        self._copies: list[Copier] = []
        self._channel = (
            NcclChannel(link, rank, peers, device)
            if link.transport == "nccl"
            else GlooChannel(link, rank)
        )

    def close(self) -> None:
        self._channel.close()


class BucketOutlet(_BucketEnd):
    def __init__(self, link: Link, rank: int, device: torch.device, dtype: torch.dtype) -> None:
        peers = [link.senders + bucket.receiver for bucket in link.buckets]
        super().__init__(link, rank, peers, device, dtype)

    def aim(self, views: Views) -> dict[int, Any]:
        self._copies = [copier(blocks, laid_out(self._buffer, blocks)) for blocks in views]
        return {}

    def send(self) -> None:
        until = time.monotonic() + self._deadline
        for pack, message, peer in zip(self._copies, self._messages, self._peers, strict=True):
            pack()
            self._channel.send(message, peer, until)


class BucketInlet(_BucketEnd):
    def __init__(self, link: Link, rank: int, device: torch.device, dtype: torch.dtype) -> None:
        peers = [bucket.sender for bucket in link.buckets]
        super().__init__(link, link.senders + rank, peers, device, dtype)

    def aim(self, views: Views) -> None:
        self._copies = [copier(laid_out(self._buffer, blocks), blocks) for blocks in views]

    def receive(self, parcels: dict[int, Any]) -> None:
        until = time.monotonic() + self._deadline
        for unpack, message, peer in zip(self._copies, self._messages, self._peers, strict=True):
            self._channel.receive(message, peer, until)
            unpack()
