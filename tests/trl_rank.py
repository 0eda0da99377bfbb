"""One of two ranks that call KernelReward on one GPU. A Judge that only keeps a log stands in."""

import sys
import time
from pathlib import Path

import torch.distributed as dist

import rl.trl
from rl.types import Verdict

rank, folder = int(sys.argv[1]), Path(sys.argv[2])


def work(kind, seconds):
    with (folder / "log").open("a", buffering=1) as log:
        log.write(f"{kind} begins\n")
        time.sleep(seconds)
        log.write(f"{kind} ends\n")


class Judge:
    workers = 1

    def __init__(self, scorer, reward, gpus, gpu_turn):
        self.turn = gpu_turn

    def check(self, problem):
        return []

    def judge(self, problem, reply):
        with self.turn():
            work("timing", 0.1)
        return Verdict("correct", 1.0)


rl.trl.Judge = Judge
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
reward = rl.trl.KernelReward("core", ids=["relu"], gpus=[0])
for _ in range(2):
    work("training", 0.3 * rank)
    count = 1 + 2 * rank
    assert reward(["x"] * count, ["relu"] * count, trainer_state=object()) == [1.0] * count
work("training", 0)
dist.destroy_process_group()
