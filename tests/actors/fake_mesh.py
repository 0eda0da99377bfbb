"""A mesh whose ranks are actor objects in this process, so that no Monarch process starts."""

import asyncio
import contextlib
import pickle
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from rl.actors.launcher import Spawned
from rl.actors.mesh import call_all
from rl.actors.rank import RankContext, plan_ranks
from rl.actors.team import ACTORS, Team

# transformers patches torch while it loads a model, so one process loads one at a time.
_LOADING = threading.Lock()
# These never end: torch crashes after a thread that used DTensors has exited.
_THREADS = defaultdict(lambda: ThreadPoolExecutor(1))


class FakeMesh:
    """Each rank has a thread of its own, and arguments and results are pickled as on the wire."""

    def __init__(self, role, actor, size=1):
        self.size = size
        self.actors = [actor() for _ in range(size)]
        self.calls = []
        self._threads = [_THREADS[role, rank] for rank in range(size)]

    async def call(self, rank, endpoint, *arguments):
        self.calls.append((rank, endpoint, arguments))
        actor = self.actors[rank]
        method = getattr(type(actor), endpoint)._method
        # A concurrent endpoint wraps the function that was written.
        method = getattr(method, "__wrapped__", method)

        def run():
            with _LOADING if endpoint == "start" else contextlib.nullcontext():
                return asyncio.run(method(actor, *sent(arguments)))

        return sent(await asyncio.wrap_future(self._threads[rank].submit(run)))


class FakeLauncher:
    def __init__(self, plan, scratch, actors):
        self._plan, self.scratch, self._actors = plan, scratch, actors
        self.meshes = {}

    async def spawn(self, role):
        plans = plan_ranks(self._plan.config, self._plan.placement, role, self.scratch)
        self.meshes[role] = FakeMesh(role, self._actors[role], len(plans))
        return Spawned(self.meshes[role], [context for context, _ in plans])


def sent(value):
    return pickle.loads(pickle.dumps(value))


@contextlib.asynccontextmanager
async def fake_team(plan, scratch, **actors):
    """Trainer and ReferenceModel share this process's group: use the fixture `single_rank`."""
    launcher = FakeLauncher(plan, scratch, {**ACTORS, **actors})
    team = Team(plan.config, plan.placement, launcher)
    with mock.patch.object(RankContext, "join"):
        await team.load(plan.setup)
    try:
        yield team
    finally:
        for mesh in launcher.meshes.values():
            await call_all(mesh, "close")
