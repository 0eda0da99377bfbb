"""What a host reports of itself before any role starts on it, and what is wrong with that."""

import fcntl
import hashlib
import importlib.util
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from monarch.actor import Actor, endpoint

from rl.cluster.machine import Machine, outward_endpoint

_PACKAGES = ("torch", "triton", "torchmonarch", "torchtitan", "transformers")
_READ_WHOLE = {".py", ".toml", ".json"}
_SIZED = {".safetensors", ".parquet"}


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
    """Files and folders, each with its fingerprint."""
    folder: Path
    gpus: int
    vllm: bool


@dataclass(frozen=True)
class Survey:
    machine: Machine
    gpus: list[tuple[str, int]]
    """The name and the bytes of each."""
    complaints: list[str]


class SurveyActor(Actor):
    @endpoint
    async def survey(self, expected: Expectations) -> Survey:
        complaints, gpus = list(lacks(expected)), []
        if expected.gpus:
            import torch

            cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
            gpus = [(card.name, card.total_memory) for card in cards]
            if len(gpus) < expected.gpus:
                complaints.append(f"it shows {len(gpus)} GPUs, and needs {expected.gpus}")
        machine = Machine(outward_endpoint(expected.controller, expected.interface))
        return Survey(machine, gpus, complaints)


def software() -> dict[str, str]:
    """Our own code goes by its content: a Scorer of another commit might pay otherwise."""
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    versions = {name: each.version if each else "none" for name, each in found.items()}
    return versions | {"kernelsmith": fingerprint(Path(__file__).parents[1], {".py"})}


def fingerprint(path: Path, kinds: set[str] = _READ_WHOLE | _SIZED) -> str:
    """Of a file, or of a folder's code and settings and the sizes of its weights and tables."""
    digest = hashlib.sha256()
    files = sorted(each for each in path.rglob("*") if each.suffix in kinds and each.is_file())
    for file in files if path.is_dir() else [path]:
        content = file.read_bytes() if file.suffix in _READ_WHOLE else b"%d" % file.stat().st_size
        digest.update(os.fsencode(file.relative_to(path)) + b"\0" + content)
    return digest.hexdigest()[:12]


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
            if fingerprint(path) != wanted:
                yield f"its {path} differs from the controller's"
        except OSError as error:
            yield f"it cannot read {path}: {error.strerror}"


def _is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
