"""Starts the processes of a config's roles as a run does, with actors that load nothing.

It prints where each rank is. With --stay it then waits to be killed; --twice does it all again.
"""

import asyncio
import json
import os
import socket
import sys
from pathlib import Path

from monarch.actor import endpoint

from rl.actors.mesh import call_all
from rl.actors.process import RoleActor


class IdleActor(RoleActor):
    @endpoint
    async def whereabouts(self):
        return [socket.gethostname(), os.environ.get("RANK"), str(Path.cwd())]


async def main():
    from rl.actors.launcher import open_launcher
    from rl.config.flags import parse_command_line
    from rl.preflight import choose_placement
    from tests.cluster.idle_job import IdleActor

    config, options = parse_command_line(sys.argv[1:], "idle", "", {"--stay": "", "--twice": ""})
    placement = choose_placement(config, config.hosts.named)
    logs = Path(config.run.output_dir, "logs")
    logs.mkdir(parents=True, exist_ok=True)
    actors = dict.fromkeys(placement.ranks, IdleActor)
    for _ in range(1 + options.twice):
        async with open_launcher(config, placement, logs, actors) as launcher:
            meshes = {role: (await launcher.spawn(role)).mesh for role in placement.ranks}
            found = {role: await call_all(mesh, "whereabouts") for role, mesh in meshes.items()}
            print("ranks:", json.dumps(found), flush=True)
            await asyncio.sleep(600 * options.stay)


if __name__ == "__main__":
    from rl.errors import KernelsmithError
    from rl.interrupts import run_interruptibly

    try:
        run_interruptibly(main())
    except KernelsmithError as error:
        print(f"error: {error}")
        sys.exit(error.exit_status)
