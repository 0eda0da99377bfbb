"""The calls that the coordinator makes on the ranks, and their replies. All are picklable."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rl.errors import RunError
from rl.sync.manifest import Manifest
from rl.sync.transports.link import Link


class SyncError(RunError):
    """A weight sync failed."""


@dataclass(frozen=True)
class Describe:
    """Asks for a `Description`. It changes nothing, so it belongs to no round."""


@dataclass(frozen=True)
class Description:
    manifest: Manifest
    last_round: int
    """So that a new coordinator numbers its rounds after those of the one before."""


@dataclass(frozen=True)
class RoundCall:
    """A phase of one attempt to publish a version."""

    round: int
    order: ClassVar[int]
    """Within a round, a call is late once a call of a higher order has come."""
    needs: ClassVar[type["RoundCall"] | None] = None
    """The call that must have succeeded on this rank earlier in the round."""

    @property
    def phase(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Connect(RoundCall):
    """Opens the transport. Sent in the first round, and in the one after a failure."""

    link: Link
    order = 0


@dataclass(frozen=True)
class Quiesce(RoundCall):
    """Receivers stop sampling and stage their old weights. Senders reply with an `Offer`."""

    staging: bool
    order = 1


@dataclass(frozen=True)
class Offer:
    checksums: np.ndarray
    """[blocks], in the order of `plan.sent_blocks`."""
    parcels: dict[int, Any]
    """What the transport wants passed on, by receiver."""


@dataclass(frozen=True)
class Transfer(RoundCall):
    """Moves the weights into the engine's live parameters."""

    parcels: dict[int, Any]
    """For a receiver, what the senders offered it, by sender."""
    order = 2
    needs = Quiesce


@dataclass(frozen=True)
class Verify(RoundCall):
    """A receiver checks its live parameters against the Trainer's checksums."""

    checksums: np.ndarray
    """[shards]"""
    order = 3
    needs = Transfer


@dataclass(frozen=True)
class Commit(RoundCall):
    """A receiver drops its prefix cache and serves the new version."""

    version: int
    order = 4
    needs = Verify


@dataclass(frozen=True)
class RollBack(RoundCall):
    """A receiver goes back to the version that it served before this round."""

    version: int
    order = 5


@dataclass(frozen=True)
class Refuse(RoundCall):
    """A receiver samples nothing until a later round commits."""

    reason: str
    order = 6


Call = Describe | RoundCall
