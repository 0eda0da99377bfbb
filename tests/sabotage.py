"""`python -m tests.sabotage BLOWS.json ARGUMENTS`: `rl.main`, with signals sent at chosen calls.

The file lists the fields of each Blow. It is rewritten as blows land, each with what was seen.
"""

import asyncio
import json
import os
import signal
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass
class Blow:
    role: str
    call: str
    """An endpoint, or a phase of the sync, such as "sync.transfer"."""
    step: int
    """It lands at the first such call in this step or later. A save belongs to the next step."""
    delay: float = 0.0
    """Seconds after the call is sent. At 0 it lands just before, so the call is sure to fail."""
    victim: str = "callee"
    """Or "controller", or "all"."""
    signal: str = "SIGKILL"
    rank: int = 0
    landed: dict | None = None


def call_name(endpoint, arguments):
    return f"sync.{type(arguments[0]).__name__.lower()}" if endpoint == "sync" else endpoint


def write_blows(path, blows):
    path.write_text(json.dumps([asdict(blow) for blow in blows]))
    return f"tests.sabotage {path}"


def read_blows(path):
    return [Blow(**fields) for fields in json.loads(path.read_text())]


def arm(path):
    from rl.controller.run import Run
    from rl.runtime.monarch_mesh import MonarchMesh

    blows, plain_call, plain_init = read_blows(path), MonarchMesh.call, Run.__init__
    waiting, runs, meshes = list(blows), [], {}

    def note_run(run, *arguments, **named):
        plain_init(run, *arguments, **named)
        runs[:] = [run]

    def land(blow, mesh, step, answer):
        in_flight = answer is None or not answer.done()
        blow.landed = {"step": step, "call_in_flight": in_flight, "time": time.time()}
        write_blows(path, blows)
        everyone = [*(pid for each in meshes.values() for pid in each.pids), os.getpid()]
        victims = {"callee": [mesh.pids[blow.rank]], "controller": [os.getpid()], "all": everyone}
        for pid in victims[blow.victim]:
            os.kill(pid, signal.Signals[blow.signal])

    async def call(mesh, rank, endpoint, *arguments):
        meshes[mesh.role], step = mesh, runs[0].finished_steps + 1 if runs else 0
        here = mesh.role, call_name(endpoint, arguments), rank
        due = (b for b in waiting if (b.role, b.call, b.rank) == here and b.step <= step)
        if not (blow := next(due, None)):
            return await plain_call(mesh, rank, endpoint, *arguments)
        waiting.remove(blow)
        if not blow.delay:
            land(blow, mesh, step, None)
        answer = asyncio.ensure_future(plain_call(mesh, rank, endpoint, *arguments))
        if blow.delay:
            asyncio.get_running_loop().call_later(blow.delay, land, blow, mesh, step, answer)
        return await answer

    MonarchMesh.call, Run.__init__ = call, note_run


if __name__ == "__main__":
    from rl.__main__ import main

    arm(Path(sys.argv[1]))
    sys.exit(main(["train", *sys.argv[2:]]))
