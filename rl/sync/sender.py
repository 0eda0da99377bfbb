"""A Trainer rank's part in a sync."""

from typing import Any, Protocol

import torch

from rl.models.weights import Weights
from rl.sync import calls
from rl.sync.calls import SyncError
from rl.sync.checksum import checksummer
from rl.sync.holding import Holding
from rl.sync.ledger import Ledger
from rl.sync.plan import sent_blocks
from rl.sync.transports.ends import open_outlet
from rl.sync.transports.link import Link, Outlet


class Source(Protocol):
    def weights(self) -> Weights:
        """This rank's shards. They must not change while a version is being published."""


class Sender:
    """Answers the coordinator's calls, one at a time."""

    def __init__(self, source: Source, rank: int) -> None:
        self._source = source
        self._rank = rank
        self._ledger = Ledger()
        self._outlet: Outlet | None = None

    @torch.inference_mode()
    def handle(self, call: calls.Call) -> Any:
        if isinstance(call, calls.Describe):
            weights = self._source.weights()
            return calls.Description(Holding(weights).manifest(weights.dtype), self._ledger.round)
        return self._ledger.once(call, self._run)

    def close(self) -> None:
        outlet, self._outlet = self._outlet, None
        if outlet:
            outlet.close()

    def _run(self, call: calls.RoundCall) -> calls.Offer | None:
        match call:
            case calls.Connect():
                self._connect(call.link)
            case calls.Quiesce():
                return self._offer()
            case calls.Transfer():
                self._send()
            case _:
                raise SyncError(f"a Trainer rank takes no part in a {call.phase}")
        return None

    def _connect(self, link: Link) -> None:
        self.close()
        self._link, self._held = link, Holding(self._source.weights())
        self._aimed = False
        self._outlet = open_outlet(link, self._rank, self._held.device, self._held.weights.dtype)

    def _offer(self) -> calls.Offer:
        held = Holding(self._source.weights())
        parcels = self._aim(held) if held.moved(self._held) or not self._aimed else {}
        held.wait()  # the optimiser's last kernels, before another process reads
        return calls.Offer(self._checksums(), parcels)

    def _aim(self, held: Holding) -> dict[int, Any]:
        sent = sent_blocks(self._link.buckets, self._rank)
        matrices = [held.view(shard, block) for shard, block in sent]
        self._checksums = checksummer(matrices, [block for _, block in sent], held.weights.dtype)
        views = [[held.view(m.source_shard, m.block) for m in b.moves] for b in self._link.buckets]
        parcels = self._connected().aim(views)
        self._held, self._aimed = held, True
        return parcels

    def _send(self) -> None:
        try:
            self._connected().send()
        except Exception:
            self.close()  # half of the messages may be out, so it must not be used again
            raise

    def _connected(self) -> Outlet:
        if self._outlet is None:
            raise SyncError("its transport is not connected")
        return self._outlet
