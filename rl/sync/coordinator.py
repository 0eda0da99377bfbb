"""The controller's side of a sync: it takes all ranks through the phases of a round."""

import asyncio
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl.config.sync import SyncConfig
from rl.errors import KernelsmithError
from rl.paths import user_path
from rl.sync import calls
from rl.sync.calls import SyncError
from rl.sync.manifest import mismatches
from rl.sync.plan import ExpectedChecksums, plan_buckets
from rl.sync.transports.choice import choose_transport
from rl.sync.transports.link import Link

Rank = Callable[[calls.Call], Awaitable[Any]]
"""Calls `handle` on one rank's `Sender` or `Receiver`."""

_MOST_BUCKETS = 100_000
_PEER_SHARE = 0.9  # a rank gives up on its peers before the coordinator gives up on it


@dataclass(frozen=True)
class SyncReport:
    """A version that every Generator rank now serves."""

    version: int
    transport: str
    bytes: int
    """Written, over all Generator ranks."""
    seconds: float
    phases: dict[str, float]
    """The seconds of each phase."""


@dataclass(frozen=True)
class _Binding:
    transport: str
    bytes: int
    expected_checksums: ExpectedChecksums


class WeightSync:
    """Publishes the Trainer's weights, so that the Generator never serves a mix of versions."""

    def __init__(
        self, senders: Sequence[Rank], receivers: Sequence[Rank], settings: SyncConfig
    ) -> None:
        self._senders, self._receivers, self._settings = senders, receivers, settings
        self.version: int | None = None
        """What the Generator serves. None while it refuses to sample."""
        self._round = 0
        self._binding: _Binding | None = None
        self._rendezvous: tempfile.TemporaryDirectory[str] | None = None
        self._phases: dict[str, float] = {}
        self._one_round = asyncio.Lock()

    async def publish(self, version: int) -> SyncReport:
        """Makes the Trainer's present weights the Generator's `version`, or raises `SyncError`."""
        async with self._one_round:
            start, old = time.perf_counter(), self.version
            self._round += 1
            self._phases = {}
            # Taken out, so that after any failure or cancellation the next round binds afresh.
            binding, self._binding, self.version = self._binding, None, None
            try:
                binding = binding or await self._bind()
                await self._load(binding)
                old = None  # once one rank may have committed, there is no way back
                await self._tell_receivers(calls.Commit(self._round, version))
            except SyncError as error:
                failure = f"Weight sync of version {version} failed. {error}"
                raise SyncError(f"{failure}\n{await self._recover(old, failure)}") from None
            self._binding, self.version = binding, version
            seconds = time.perf_counter() - start
            return SyncReport(version, binding.transport, binding.bytes, seconds, self._phases)

    async def _bind(self) -> _Binding:
        describe, count = calls.Describe(), len(self._senders)
        described = await self._phase("bind", [describe] * count, [describe] * len(self._receivers))
        self._round = max(self._round, *(reply.last_round + 1 for reply in described))
        manifests = [reply.manifest for reply in described]
        senders, receivers = manifests[:count], manifests[count:]
        if found := mismatches(senders, receivers):
            raise SyncError("\n  ".join(["The two sides hold different weights:", *found]))

        settings = self._settings
        locations = [manifest.location for manifest in manifests]
        transport = choose_transport(locations[:count], locations[count:], settings)
        itemsize = receivers[0].pieces[0].itemsize
        bucket_size = max(int(settings.bucket_mib * 2**20) // itemsize, 1)
        values = sum(piece.block.rows * piece.block.columns for piece in receivers[0].pieces)
        if values > _MOST_BUCKETS * bucket_size:
            raise SyncError(
                f"sync.bucket_mib = {settings.bucket_mib:g} is too small for this model."
            )
        buckets = plan_buckets(senders, receivers, bucket_size)
        store = str(self._meeting_place() / f"round-{self._round}")

        def connect(role: str, rank: int) -> calls.Connect:
            own = tuple(bucket for bucket in buckets if getattr(bucket, role) == rank)
            deadline = settings.deadline * _PEER_SHARE
            link = Link(transport, own, len(senders), len(receivers), store, deadline)
            return calls.Connect(self._round, link)

        await self._phase(
            "connect",
            [connect("sender", rank) for rank in range(len(senders))],
            [connect("receiver", rank) for rank in range(len(receivers))],
        )
        size = sum(bucket.size for bucket in buckets) * itemsize
        return _Binding(transport, size, ExpectedChecksums(buckets, count, receivers))

    def _meeting_place(self) -> Path:
        """One for all bindings: a group whose store's folder has gone waits for it as it closes."""
        parent = self._settings.rendezvous_dir and user_path(self._settings.rendezvous_dir)
        try:
            self._rendezvous = self._rendezvous or tempfile.TemporaryDirectory(
                prefix="weight-sync-", dir=parent, ignore_cleanup_errors=True
            )
        except OSError as error:
            raise SyncError(f"Cannot write to sync.rendezvous_dir: {error}") from None
        return Path(self._rendezvous.name).absolute()

    async def _load(self, binding: _Binding) -> None:
        """Leaves every receiver paused, with the new weights verified in its live parameters."""
        number, senders, receivers = self._round, len(self._senders), len(self._receivers)
        quiesce = calls.Quiesce(number, self._settings.staging)
        offers = (await self._phase("quiesce", [quiesce] * senders, [quiesce] * receivers))[
            :senders
        ]
        parcels = [
            {sender: o.parcels[rank] for sender, o in enumerate(offers) if rank in o.parcels}
            for rank in range(receivers)
        ]
        await self._phase(
            "transfer",
            [calls.Transfer(number, {})] * senders,
            [calls.Transfer(number, own) for own in parcels],
        )
        expected = binding.expected_checksums([offer.checksums for offer in offers])
        await self._phase("verify", [], [calls.Verify(number, own) for own in expected])

    async def _recover(self, old: int | None, failure: str) -> str:
        """Brings all receivers back to `old`, or else makes all refuse. Says which it was."""
        outcome = "The Generator refuses to sample until a sync succeeds."
        if old is not None:
            try:
                await self._insist(calls.RollBack(self._round, old))
            except SyncError as error:
                outcome = f"{error}\n{outcome}"
            else:
                self.version = old
                return f"The Generator still serves version {old}."
        try:
            await self._insist(calls.Refuse(self._round, failure))
        except SyncError as error:
            return f"{outcome} Not every rank has confirmed that. {error}"
        return outcome

    async def _insist(self, call: calls.RoundCall) -> None:
        """Tries twice: a rank may still have been busy with the call that ran out of time."""
        try:
            await self._tell_receivers(call)
        except SyncError:
            await self._tell_receivers(call)

    async def _tell_receivers(self, call: calls.RoundCall) -> None:
        await self._phase(call.phase, [], [call] * len(self._receivers))

    async def _phase(
        self, name: str, to_senders: Sequence[calls.Call], to_receivers: Sequence[calls.Call]
    ) -> list[Any]:
        """Calls the ranks side by side and waits for all. Replies come senders first."""
        start = time.perf_counter()
        asked = [(f"Trainer rank {i}", self._senders[i], c) for i, c in enumerate(to_senders)]
        asked += [
            (f"Generator rank {i}", self._receivers[i], c) for i, c in enumerate(to_receivers)
        ]
        replies = await asyncio.gather(*(self._ask(*ask) for ask in asked), return_exceptions=True)
        self._phases[name] = time.perf_counter() - start
        if failures := [str(reply) for reply in replies if isinstance(reply, BaseException)]:
            raise SyncError("\n  ".join([f"In the {name} phase:", *failures]))
        return replies

    async def _ask(self, who: str, rank: Rank, call: calls.Call) -> Any:
        deadline = self._settings.deadline
        try:
            async with asyncio.timeout(deadline):
                return await rank(call)
        except TimeoutError:
            raise SyncError(f"{who}: no answer within sync.deadline = {deadline:g} s") from None
        except Exception as error:
            cause = str(error) if isinstance(error, KernelsmithError) else repr(error)
            raise SyncError(f"{who}: {cause}") from error
