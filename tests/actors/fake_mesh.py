"""A mesh whose ranks are actor objects in this process, so that no Monarch process starts."""

import asyncio
import contextlib
import pickle
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from rl.actors.group import ACTORS, ActorGroup
from rl.errors import ActorLost
from rl.runtime.launcher import Spawned
from rl.runtime.rank import RankContext, plan_ranks

# transformers patches torch while it loads a model, so one process loads one at a time.
_LOADING = threading.Lock()
# These never end: torch crashes after a thread that used DTensors has exited.
_THREADS = defaultdict(lambda: ThreadPoolExecutor(1))


async def _unwatched(mesh, endpoint, arguments):
    pass


class FakeMesh:
    """Each rank has a thread of its own, and arguments and results are pickled as on the wire.
    `watcher` is awaited before each call, and may hold it up, fail it or kill the mesh."""

    def __init__(self, role, actor, size=1, watcher=_unwatched):
        self.role, self.size, self._watcher = role, size, watcher
        self.actors = [actor() for _ in range(size)]
        self.calls = []
        self.dead = False

    async def call(self, rank, endpoint, *arguments):
        await self._watcher(self, endpoint, arguments)
        self._raise_if_dead(endpoint)
        self.calls.append((rank, endpoint, arguments))
        result = await asyncio.wrap_future(self._submit(rank, endpoint, arguments))
        self._raise_if_dead(endpoint)
        return sent(result)

    async def check(self):
        self._raise_if_dead("ping")

    async def stop(self):
        if not self.dead:
            self.dead = True
            # As at a real death, this hangs up on a peer in a sync.
            closing = (self._submit(rank, "close", ()) for rank in range(self.size))
            await asyncio.gather(*map(asyncio.wrap_future, closing), return_exceptions=True)

    def _raise_if_dead(self, endpoint):
        if self.dead:
            raise ActorLost(f"the {self.role} died in {endpoint}.")

    def _submit(self, rank, endpoint, arguments):
        actor = self.actors[rank]
        method = getattr(type(actor), endpoint)._method
        # A concurrent endpoint wraps the function that was written.
        concurrent = hasattr(method, "__wrapped__")
        method = method.__wrapped__ if concurrent else method

        def run():
            with _LOADING if endpoint == "start" else contextlib.nullcontext():
                return asyncio.run(method(actor, *sent(arguments)))

        return _THREADS[self.role, rank, concurrent].submit(run)


class FakeLauncher:
    def __init__(self, config, plan, scratch, actors, watcher):
        self._config, self._plan, self.scratch = config, plan, scratch
        self._actors, self._watcher = actors, watcher
        self.meshes = {}

    async def spawn(self, role):
        if role in self.meshes:
            await self.meshes[role].stop()
        plans = plan_ranks(self._config, self._plan.placement, role, self.scratch)
        self.meshes[role] = FakeMesh(role, self._actors[role], len(plans), self._watcher)
        return Spawned(self.meshes[role], [context for context, _ in plans])


def sent(value):
    return pickle.loads(pickle.dumps(value))


@contextlib.asynccontextmanager
async def fake_actor_group(config, plan, scratch, watcher=_unwatched, warn=None, **actors):
    """Trainer and ReferenceModel share this process's group: use the fixture `single_rank`."""
    launcher = FakeLauncher(config, plan, scratch, {**ACTORS, **actors}, watcher)
    roles = ActorGroup(config, plan.placement, launcher, warn)
    with mock.patch.object(RankContext, "join"), mock.patch("rl.actors.trainer._ignore_sigterm"):
        try:  # A start that is still running must end before the test's process group does.
            await roles.load(plan.setup)
            yield roles
        finally:
            for mesh in launcher.meshes.values():
                await mesh.stop()
