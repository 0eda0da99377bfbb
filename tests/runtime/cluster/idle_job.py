"""Starts the processes of a config's roles as a run does, with actors that load nothing.

It prints where each rank is. With --stay it then waits to be killed; --twice does it all again.
With --pause it stops itself in the middle of a call, and asks the ranks again once it is continued.
With --outage it makes a call that lasts until a file is there, under a Supervisor.
"""

import asyncio
import json
import os
import signal
import socket
import sys
from pathlib import Path

from monarch.actor import endpoint
from monarch.config import configure

from rl.runtime.mesh import call_all
from rl.runtime.process import RoleActor

# They last 30 to 120 seconds unless a run sets them. A test cannot pause for so long.
MONARCH_DEADLINES = (
    "mesh_orphan_timeout",
    "message_delivery_timeout",
    "supervision_watchdog_timeout",
    "get_actor_state_max_idle",
    "get_proc_state_max_idle",
)


class IdleActor(RoleActor):
    @endpoint
    async def whereabouts(self):
        return [socket.gethostname(), os.environ.get("RANK"), str(Path.cwd())]

    @endpoint
    async def wait_for(self, file):
        while not file.exists():
            await asyncio.sleep(0.05)


async def pause(meshes, file):
    """The answers come while this process is stopped, or else soon after."""
    async with asyncio.timeout(5):
        calls = asyncio.gather(*(call_all(mesh, "wait_for", file) for mesh in meshes))
        await asyncio.sleep(0.2)
        print("pausing", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        await asyncio.sleep(0.1)
    await calls
    await asyncio.sleep(2)  # For Monarch to report whatever it has given up on.
    await asyncio.gather(*(call_all(mesh, "whereabouts") for mesh in meshes))


async def outlast(launcher, role, mesh, settings, file):
    """Silence counts as a loss after 2 seconds, not 3 minutes, but for during a start."""
    from rl.runtime.supervision import Supervisor

    silences = ("get_actor_state_max_idle", "get_proc_state_max_idle")

    async def replace():
        configure(**dict.fromkeys(silences, "3m"))
        spawned = await launcher.spawn(role)
        configure(**dict.fromkeys(silences, "2s"))
        return spawned.mesh

    supervisor = Supervisor(role, mesh, replace, settings, lambda text: print(text, flush=True))
    configure(**dict.fromkeys(silences, "2s"))
    await supervisor.redo(lambda mesh: call_all(mesh, "wait_for", file))
    print("answered by new processes:", supervisor.mesh is not mesh, flush=True)


async def main():
    from rl.config.flags import parse_command_line
    from rl.controller.preflight import choose_placement
    from rl.runtime.launcher import open_launcher
    from tests.runtime.cluster.idle_job import IdleActor

    flags = dict.fromkeys(("--stay", "--twice", "--pause", "--outage"), "")
    config, options = parse_command_line(sys.argv[1:], "idle", "", flags)
    if options.pause:
        configure(**dict.fromkeys(MONARCH_DEADLINES, "3s"))
    placement = choose_placement(config, config.hosts.named or ["scorer"])
    logs = Path(config.run.output_dir, "logs")
    logs.mkdir(parents=True, exist_ok=True)
    actors = dict.fromkeys(placement.ranks, IdleActor)
    for _ in range(1 + options.twice):
        async with open_launcher(config, placement, logs, actors) as launcher:
            meshes = {role: (await launcher.spawn(role)).mesh for role in placement.ranks}
            found = {role: await call_all(mesh, "whereabouts") for role, mesh in meshes.items()}
            print("ranks:", json.dumps(found), flush=True)
            if options.pause:
                await pause(meshes.values(), logs / "answer")
            if options.outage:
                await outlast(launcher, "scorer", meshes["scorer"], config.run, logs / "answer")
            await asyncio.sleep(600 * options.stay)


if __name__ == "__main__":
    from rl.errors import KernelsmithError
    from rl.interrupts import run_interruptibly

    try:
        run_interruptibly(main())
    except KernelsmithError as error:
        print(f"error: {error}")
        sys.exit(error.exit_status)
