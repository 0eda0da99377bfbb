"""A Generator rank's part in a sync."""

from typing import Any, Protocol

import numpy as np
import torch

from rl.models.weights import Weights
from rl.sync import calls
from rl.sync.calls import SyncError
from rl.sync.checksum import checksummer
from rl.sync.holding import Holding
from rl.sync.ledger import Ledger
from rl.sync.staging import Stage
from rl.sync.transports.ends import open_inlet
from rl.sync.transports.link import Inlet, Link

_NAMED = 5  # wrong shards that an error names


class Target(Protocol):
    """One rank of an engine. It refuses to sample until its first `resume`."""

    def weights(self) -> Weights:
        """Views of the live parameters, looked up anew."""

    def pause(self) -> None:
        """Returns once the device is idle. Nothing is sampled until `resume`."""

    def drop_prefix_cache(self) -> None: ...

    def cached_prefix_version(self) -> int | None:
        """The version that computed the oldest prefix that a new request could reuse, if any."""

    def resume(self, version: int) -> None:
        """Serves as `version`, also after a refusal."""

    def refuse(self, reason: str) -> None:
        """Makes sampling raise until the next `resume`."""


class Receiver:
    """Answers the coordinator's calls, one at a time."""

    def __init__(self, target: Target, rank: int) -> None:
        self._target = target
        self._rank = rank
        self._ledger = Ledger()
        self._inlet: Inlet | None = None
        self._stage: Stage | None = None
        self._version: int | None = None  # the last one committed
        self._committed = self._verified = np.empty(0, dtype=np.int64)  # checksums, [shards]
        self._overwritten = False  # the live parameters may no longer be that version
        self._staged = False  # the stage holds that version

    @torch.inference_mode()
    def handle(self, call: calls.Call) -> Any:
        if isinstance(call, calls.Describe):
            return calls.Description(Holding(self._target.weights()).manifest(), self._ledger.round)
        return self._ledger.once(call, self._run)

    def close(self) -> None:
        inlet, self._inlet = self._inlet, None
        if inlet:
            inlet.close()

    def _run(self, call: calls.RoundCall) -> None:
        match call:
            case calls.Connect():
                self._connect(call.link)
            case calls.Quiesce():
                self._quiesce(call.staging)
            case calls.Transfer():
                self._receive(call.parcels)
            case calls.Verify():
                self._verify(call.checksums, "the Trainer's")
            case calls.Commit():
                self._commit(call.version)
            case calls.RollBack():
                self._roll_back(call.version)
            case calls.Refuse():
                self._target.refuse(call.reason)

    def _connect(self, link: Link) -> None:
        self.close()
        held = Holding(self._target.weights())
        self._link, self._stage, self._staged = link, None, False
        self._inlet = open_inlet(link, self._rank, held.device, held.weights.dtype)
        self._aim(held)

    def _quiesce(self, staging: bool) -> None:
        self._target.pause()
        self._look_up()
        self._held.wait()
        if staging and not self._overwritten:
            self._stage = self._stage or Stage(self._held.matrices())
            self._stage.save()
            self._staged = True

    def _receive(self, parcels: dict[int, Any]) -> None:
        if self._inlet is None:
            raise SyncError("its transport is not connected")
        self._overwritten = True
        try:
            self._inlet.receive(parcels)
        except Exception:
            self.close()  # half of the messages may be in, so it must not be used again
            raise

    def _verify(self, expected: np.ndarray, whose: str) -> None:
        # Looked up anew: weights written to memory that the engine does not use must fail here.
        self._look_up()
        wrong = np.flatnonzero(self._checksums() != expected)
        if wrong.size:
            blocks = self._held.blocks()
            names = ", ".join(str(blocks[index]) for index in wrong[:_NAMED])
            raise SyncError(
                f"the checksums of {wrong.size} of its {len(blocks)} live shards are not {whose}: "
                f"{names}{', ...' if wrong.size > _NAMED else ''}"
            )
        self._verified = expected

    def _commit(self, version: int) -> None:
        self._target.drop_prefix_cache()
        if (stale := self._target.cached_prefix_version()) is not None:
            raise SyncError(f"its prefix cache still holds entries of version {stale}")
        self._version, self._committed = version, self._verified
        self._serve(version)

    def _roll_back(self, version: int) -> None:
        self.close()
        if self._version != version:
            raise SyncError(f"it last served version {self._version}, not {version}")
        if self._overwritten:
            if not (self._stage and self._staged):
                raise SyncError("its old weights are overwritten, and sync.staging is off")
            self._stage.restore()
        self._verify(self._committed, f"those of version {version}")
        self._serve(version)

    def _serve(self, version: int) -> None:
        self._overwritten = self._staged = False
        if self._held.device.type == "cpu":
            self._stage = None  # host memory is shared with the Trainer, and cheap to get again
        self._target.resume(version)

    def _look_up(self) -> None:
        held = Holding(self._target.weights())
        if held.moved(self._held):
            self._aim(held)

    def _aim(self, held: Holding) -> None:
        self._checksums = checksummer(held.matrices(), held.blocks(), held.weights.dtype)
        if self._inlet:
            buckets = self._link.buckets
            self._inlet.aim(
                [[held.view(m.target_shard, m.block) for m in b.moves] for b in buckets]
            )
        if self._stage:
            self._stage.aim(held.matrices())
        self._held = held
