import fcntl
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from rl.errors import UsageError
from rl.runtime.borrowed_gpus import BorrowedGpus


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def waited_for(monkeypatch):
    """Of three GPUs, this process has memory on the first two."""
    waited = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda gpu: gpu < 2)
    monkeypatch.setattr(torch.cuda, "synchronize", waited.append)
    return waited


def test_queued_work_is_waited_for_on_every_gpu_where_another_rank_might_time(waited_for):
    with BorrowedGpus([2], ["2"]).trainer_paused(every_rank=True):
        assert waited_for == [0, 1]


def test_a_background_caller_is_refused_the_trainers_gpu_but_not_a_free_one(waited_for):
    def call(gpu):
        with BorrowedGpus([gpu], [str(gpu)]).trainer_paused(every_rank=False):
            return "judged"

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(call, 2).result() == "judged"
        with pytest.raises(UsageError, match=r"GPU 1 .* Name a free GPU"):
            thread.submit(call, 1).result()
    assert call(1) == "judged" and waited_for == [1]


def test_a_turn_locks_its_own_gpus_by_the_machines_name_for_them(tmp_path):
    def locked():
        found = set()
        for room in tmp_path.glob("*/gpu-room"):
            with room.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    found.add(room.parent.name.rpartition("-")[2])
        return found

    with BorrowedGpus([0], ["5"]).turn(), BorrowedGpus([0, 1], ["7", "6"]).turn():
        assert locked() == {"5", "6", "7"}
    assert locked() == set()


def test_a_lock_folder_that_leads_elsewhere_is_refused(tmp_path):
    (tmp_path / f"kernelsmith-{os.getuid()}-gpu-0").symlink_to(tmp_path)
    with pytest.raises(UsageError, match="set TMPDIR"):
        BorrowedGpus([0], ["0"])
