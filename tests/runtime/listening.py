"""A small run under a lax umask. It prints what it listens on, and goes on at a line of input."""

import asyncio
import json
import os
import sys
from pathlib import Path

import psutil
from monarch.actor import endpoint

from rl.config.root import Config
from rl.runtime.cluster.transport import start_monarch
from rl.runtime.monarch_mesh import MonarchMesh
from rl.runtime.process import RoleActor
from rl.runtime.rank import RankContext


class Adder(RoleActor):
    @endpoint
    async def join(self, context: RankContext) -> None:
        context.join()

    @endpoint
    async def add(self) -> int:
        import torch
        import torch.distributed as dist

        dist.all_reduce(one := torch.ones(1), group=dist.new_group())
        return int(one)


def _listeners(pids: list[int]) -> dict[str, list]:
    sockets = [each for pid in pids for each in psutil.Process(pid).net_connections("all")]
    names = {each.laddr for each in sockets if isinstance(each.laddr, str) and each.laddr}
    ports = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    return {"unix": sorted(names), "tcp": ports}


async def main(folder: Path) -> None:
    os.umask(0)
    start_monarch(Config())
    mesh = MonarchMesh("trainer", Adder, [{"GLOO_SOCKET_IFNAME": "lo"}] * 2, 300, folder)
    await mesh.attach()
    ranks = [RankContext(n, n, 2, None, False, False, folder / "store", 300) for n in range(2)]
    await asyncio.gather(*(mesh.call(each.rank, "join", each) for each in ranks))
    print(json.dumps(_listeners([os.getpid(), *mesh.pids])), flush=True)
    input()
    print(await asyncio.gather(mesh.call(0, "add"), mesh.call(1, "add")), flush=True)
    await mesh.stop()


if __name__ == "__main__":
    from tests.runtime import listening  # So that the ranks can import the actor.

    asyncio.run(listening.main(Path(sys.argv[1])))
