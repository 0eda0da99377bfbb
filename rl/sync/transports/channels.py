"""Point-to-point messages with a deadline, among senders (the first ranks) and receivers.

The default process group is the Trainer's or the engine's, so these groups stand alone.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from rl.sync.calls import SyncError
from rl.sync.transports.choice import ADDRESS_VARIABLE
from rl.sync.transports.link import Link


class GlooChannel:
    """Over the loopback interface, unless the ranks are on several hosts.

    A GPU's messages pass through host memory.
    """

    def __init__(self, link: Link, rank: int) -> None:
        options = dist.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
        address = os.environ.get(ADDRESS_VARIABLE, "127.0.0.1")
        options._devices = [dist.ProcessGroupGloo.create_device(hostname=address)]
        options._timeout = timedelta(seconds=link.deadline)
        size = link.senders + link.receivers
        self._group: Any = dist.ProcessGroupGloo(_meet(link, rank), rank, size, options)

    def send(self, message: Tensor, peer: int, until: float) -> None:
        self._group.send([message.cpu()], peer, 0).wait(_time_left(until))

    def receive(self, message: Tensor, peer: int, until: float) -> None:
        on_host = message.cpu()
        self._group.recv([on_host], peer, 0).wait(_time_left(until))
        message.copy_(on_host)

    def close(self) -> None:
        # Its sockets close with it, which tells a waiting peer at once.
        del self._group


class NcclChannel:
    """A group for each peer, so that `close` can choose which to abort first."""

    def __init__(self, link: Link, rank: int, peers: Sequence[int], device: torch.device) -> None:
        until = time.monotonic() + link.deadline
        store, sends = _meet(link, rank), rank < link.senders
        self._groups: dict[int, Any] = {}
        self._other_side, self._last_peer = int(sends), -1
        for peer in dict.fromkeys(peers):
            pair = dist.PrefixStore(f"{min(rank, peer)}-{max(rank, peer)}", store)
            # torch's watchdog would end the process on an error, and the engine must outlive one.
            with _environment("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0"):
                options = dist.ProcessGroupNCCL.Options()
                self._groups[peer] = dist.ProcessGroupNCCL(pair, int(not sends), 2, options)
            # NCCL connects on the first message and waits for ever, so do it while all are here.
            greet = self.send if sends else self.receive
            greet(torch.zeros(1, dtype=torch.uint8, device=device), peer, until)

    def send(self, message: Tensor, peer: int, until: float) -> None:
        self._finish(self._groups[peer].send([message], self._other_side, 0), peer, until)

    def receive(self, message: Tensor, peer: int, until: float) -> None:
        self._finish(self._groups[peer].recv([message], self._other_side, 0), peer, until)

    def close(self) -> None:
        # An abort waits for the whole GPU, so one that a stuck message is not part of never ends.
        for peer in sorted(self._groups, key=lambda peer: peer != self._last_peer):
            self._groups.pop(peer).abort()

    def _finish(self, work: dist.Work, peer: int, until: float) -> None:
        self._last_peer = peer
        # `work` counts as completed after an error too, while its kernel still spins.
        work.wait()
        done = torch.cuda.current_stream().record_event()
        while not done.query():
            _time_left(until)
            os.sched_yield()


def _meet(link: Link, rank: int) -> dist.Store:
    """The ranks' common store, once every one of them has come to it."""
    size = link.senders + link.receivers
    store = dist.FileStore(link.rendezvous, -1)
    store.set_timeout(timedelta(seconds=link.deadline))
    store.set(f"present/{rank}", "")
    until = time.monotonic() + link.deadline
    while not store.check([f"present/{other}" for other in range(size)]):
        _time_left(until)
        time.sleep(0.005)
    return store


def _time_left(until: float) -> timedelta:
    left = until - time.monotonic()
    if left < 0.001:  # gloo takes 0 ms to mean no limit
        raise SyncError("a peer did not come within sync.deadline")
    return timedelta(seconds=left)


@contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
