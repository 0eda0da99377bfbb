"""Whole runs through the real loop, on fake meshes."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from rl.config.schema import from_tables
from rl.controller.loop import train
from rl.controller.preflight import prepare
from rl.run_folder.folder import RunFolder
from rl.run_folder.progress import Progress
from tests.actors.fake_mesh import fake_actor_group
from tests.outcomes import outcome, read_lines
from tests.sabotage import call_name
from tests.toy_task import toy_settings


def at(role, name, step, action, skip=0, times=1):
    """A watcher that acts on such calls, from this step on. A save belongs to the next step."""
    seen = itertools.count()

    async def watcher(call):
        matches = (call.role, call.name) == (role, name) and call.step >= step
        if matches and skip <= next(seen) < skip + times:
            await action(call)

    return watcher


def runner(model, parent, base):
    """A function that runs the toy task with `base`, and with the sections that it is given."""

    def run(*watchers, name="run", **changes):
        sections = {key: base.get(key, {}) | changes.get(key, {}) for key in base | changes}
        return fake_run(toy_settings(model, parent / name, **sections), *watchers)

    return run


def unbroken_fixture():
    """The outcome of a module's `run` when nothing goes wrong, worked out once."""
    found = {}

    @pytest.fixture
    def unbroken(run):
        if not found:  # A run needs this test's process group, so no wider fixture can make it.
            found.update(outcome(run(name="unbroken").folder.path))
        return found

    return unbroken


def fake_run(settings, *watchers, maker=None):
    """Each watcher is awaited before each call, with the call: its `mesh`, `role`, `name` and
    `arguments`, the `step` that the run is in, the run's own `task`, and `mesh_of` each role."""
    config = from_tables(settings)
    folder, progress, calls = RunFolder(config), Progress(), []
    plan = prepare(config, earlier=folder.earlier_inputs())

    def finished():
        metrics = folder.path / "metrics.jsonl"
        return metrics.read_bytes().count(b"\n") if metrics.exists() else 0

    async def main():
        task, meshes = asyncio.current_task(), {}

        async def watch(mesh, endpoint, arguments):
            name = call_name(endpoint, arguments)
            call = SimpleNamespace(mesh=mesh, role=mesh.role, name=name, arguments=arguments)
            call.step, call.task, call.mesh_of = finished() + 1, task, meshes
            meshes[mesh.role] = mesh
            calls.append(call)
            for watcher in watchers:
                await watcher(call)

        async with fake_actor_group(
            config, plan, folder.path.parent, watch, progress.warn
        ) as roles:
            await train(config, plan, roles, folder, progress, lambda metrics: None, maker)

    with folder.claim([], plan.inputs(config)):
        asyncio.run(main())
    batches = [call.arguments[0] for call in calls if call.name == "step"]
    lines = {file.stem: read_lines(file) for file in folder.path.glob("*.jsonl")}
    return SimpleNamespace(plan=plan, folder=folder, calls=calls, batches=batches, **lines)
