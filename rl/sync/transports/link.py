"""All that the protocol knows of a transport: a `Link`, opened as an `Outlet` or an `Inlet`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import torch

    from rl.sync.plan import Bucket

    Views = Sequence[Sequence[torch.Tensor]]
    """For each of a rank's buckets, its own memory of each block."""


@dataclass(frozen=True)
class Link:
    """What one rank needs to open its end of a transport."""

    transport: str
    buckets: tuple[Bucket, ...]
    """Those that this rank sends or receives, in order."""
    senders: int
    receivers: int
    rendezvous: str
    """A file, not there yet, through which the ranks find one another."""
    deadline: float


class Outlet(Protocol):
    """A Trainer rank's end."""

    def aim(self, views: Views) -> dict[int, Any]:
        """Sends from this memory from now on. Returns parcels for the receivers, by rank."""

    def send(self) -> None: ...

    def close(self) -> None: ...


class Inlet(Protocol):
    """A Generator rank's end."""

    def aim(self, views: Views) -> None:
        """Receives into this memory from now on."""

    def receive(self, parcels: dict[int, Any]) -> None:
        """Fills the views. On a GPU the last writes may still be queued on the current stream."""

    def close(self) -> None: ...
