"""Two Trainer ranks and two engine ranks, each a process, all on one GPU."""

import asyncio
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest

from rl.config.sync import SyncConfig
from rl.sync.calls import SyncError, Transfer
from rl.sync.coordinator import WeightSync
from rl.sync.receiver import Receiver
from rl.sync.sender import Sender
from tests.sync.fake_ranks import Decoder, FakeEngine, FakeTrainer

pytestmark = pytest.mark.gpu

MODEL = Decoder(layers=2, hidden=256, head_dim=64, kv_heads=1, mlp=704, vocabulary=1001)
_here = {}


def _start(role, rank, layout):
    os.environ.update(NCCL_HOSTID=f"{role}-{rank}", NCCL_SOCKET_IFNAME="lo")
    holder, end = (FakeTrainer, Sender) if role == "trainer" else (FakeEngine, Receiver)
    _here["holder"] = holder(MODEL, rank, device="cuda", **layout)
    _here["end"] = end(_here["holder"], rank)


def _invoke(owner, method, *arguments):
    return getattr(_here[owner], method)(*arguments)


def _serves(version):
    return _here["holder"].serving == version and _here["holder"].holds(version)


class ProcessRank:
    def __init__(self, *role):
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.started = self.process.submit(_start, *role)
        self.loses_transfers = False

    async def __call__(self, call):
        if self.loses_transfers and isinstance(call, Transfer):
            raise ConnectionError("injected")
        return await asyncio.wrap_future(self.process.submit(_invoke, "end", "handle", call))

    def invoke(self, *call):
        return self.process.submit(_invoke, *call).result()


@pytest.mark.parametrize("layout", [{"dp": 2}, {"tp": 2}], ids=["fsdp", "tp"])
@pytest.mark.parametrize("transport", ["auto", "nccl", "gloo"])
def test_weights_arrive_and_a_failed_transfer_is_undone(transport, layout):
    trainers = [ProcessRank("trainer", rank, layout) for rank in range(2)]
    engines = [ProcessRank("engine", rank, {"tp": 2}) for rank in range(2)]
    settings = SyncConfig(transport=transport, bucket_mib=0.5, deadline=8)
    sync = WeightSync(trainers, engines, settings)

    def publish(version):
        for trainer in trainers:
            trainer.invoke("holder", "train_to", version)
        return asyncio.run(sync.publish(version))

    def serves(version):
        return all(engine.process.submit(_serves, version).result() for engine in engines)

    try:
        for rank in trainers + engines:
            rank.started.result()
        for version in (0, 1):
            assert publish(version).transport == transport.replace("auto", "cuda_ipc")
            assert serves(version)
        trainers[1].loses_transfers = True
        with pytest.raises(SyncError, match="still serves version 1"):
            publish(2)
        assert serves(1)
        trainers[1].loses_transfers = False
        publish(3)
        engines[0].invoke("holder", "reallocate")
        publish(4)
        assert serves(4)
        for rank in engines + trainers:
            rank.invoke("end", "close")
    finally:
        for process in multiprocessing.active_children():
            process.kill()  # A rank that is stuck would never shut down.
