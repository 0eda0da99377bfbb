"""What a host reports of itself before any role starts on it, and what is wrong with that."""

import contextlib
import fcntl
import importlib.util
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from monarch.actor import Actor, endpoint

from rl.config.root import Config
from rl.digests import file_digest, text_digest
from rl.errors import UsageError
from rl.run_folder.inputs import Inputs, code_digests, task_digests
from rl.runtime.cluster.machine import Machine, outward_endpoint
from rl.runtime.node.checks import examine
from rl.runtime.node.needs import NodeNeeds
from rl.tasks.loading import Section, load_tasks

_PACKAGES = ("torch", "triton", "torchmonarch", "torchtitan", "transformers")


@dataclass(frozen=True)
class Expectations:
    """What the controller sees, and a host must see too."""

    controller: str
    """The controller's address."""
    interface: str | None
    software: Mapping[str, str]
    held_lock: Path
    """A file in the rendezvous folder that the controller has locked."""
    written: Mapping[Path, str]
    """Files that the controller has just made, each with the name of its folder in messages."""
    read: Mapping[Path, str]
    """The files of the model and of the user's loss, each with its digest."""
    folder: Path
    gpus: int
    vllm: bool
    tasks: tuple[Config, Section, Inputs] | None = None
    """The Scorer loads a user's tasks and reward for itself, and they must be the controller's."""
    node: NodeNeeds = field(default_factory=NodeNeeds)


@dataclass(frozen=True)
class Survey:
    machine: Machine
    gpus: list[tuple[str, int]]
    """The name and the bytes of each."""
    complaints: list[str]
    doubts: Sequence[str] = ()


class SurveyActor(Actor):
    @endpoint
    async def survey(self, expected: Expectations) -> Survey:
        with contextlib.suppress(OSError):  # As the roles will. A missing folder is told of.
            os.chdir(expected.folder)
        refused, doubts = examine(expected.node) if expected.gpus else ([], [])
        complaints, gpus = [*lacks(expected), *refused], []
        if expected.gpus and not refused:  # With too old a driver, this would raise.
            import torch

            cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
            gpus = [(card.name, card.total_memory) for card in cards]
            if len(gpus) < expected.gpus:
                complaints.append(f"it shows {len(gpus)} GPUs, and needs {expected.gpus}")
        machine = Machine(outward_endpoint(expected.controller, expected.interface))
        return Survey(machine, gpus, complaints, doubts)


def software() -> dict[str, str]:
    """Our own code goes by its content: a Scorer of another commit might pay otherwise."""
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    versions = {name: each.version if each else "none" for name, each in found.items()}
    package = Path(__file__).parents[2]
    code = [(str(file.relative_to(package)), file_digest(file)) for file in package.rglob("*.py")]
    return versions | {"kernelsmith": text_digest(repr(sorted(code)))}


def lacks(expected: Expectations) -> Iterator[str]:
    for name, own in software().items():
        if own != expected.software[name]:
            yield f"it has {name} {own}, and the controller {expected.software[name]}"
    if expected.vllm and importlib.util.find_spec("vllm") is None:
        yield "it has no vLLM"
    if shutil.which("flock") is None:
        yield "it has no `flock` (util-linux)"
    if not expected.folder.is_dir():
        yield f"it lacks the current folder, {expected.folder}"
    for file, name in expected.written.items():
        if not file.exists():
            yield f"it does not share {name}"
        elif not os.access(file.parent, os.W_OK):
            yield f"it cannot write to {name}"
    if expected.held_lock.exists() and not _is_locked(expected.held_lock):
        yield "file locks in sync.rendezvous_dir do not reach it; mount that with locks"
    for path, wanted in expected.read.items():
        try:
            if file_digest(path) != wanted:
                yield f"its {path} differs from the controller's"
        except OSError as error:
            yield f"it cannot read {path}: {error.strerror}"
    if expected.tasks:
        config, section, wanted_inputs = expected.tasks
        try:
            changes = wanted_inputs.changes(plugin_inputs(config, section))
        except UsageError as error:
            yield f"it cannot load the tasks: {str(error).rstrip('.')}"
        else:
            yield from (f"it differs from the controller in {change}" for change in changes)


def plugin_inputs(config: Config, section: Section) -> Inputs:
    tasks = task_digests(load_tasks(config, section)) if config.tasks.factory else {}
    return Inputs(tasks=tasks, code=code_digests(Config(tasks=config.tasks, reward=config.reward)))


def _is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
