"""What a machine has. Nothing here judges it, and what cannot be found out is left unknown."""

import ctypes
import importlib.util
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

SHARED_MEMORY = Path("/dev/shm")
Version = tuple[int, int]


@dataclass(frozen=True)
class NodeFacts:
    driver_cuda: Version | None = None
    """The latest CUDA that the driver runs."""
    torch_cuda: Version | None = None
    capabilities: Mapping[int, Version] = field(default_factory=dict)
    """By GPU."""
    without_peer_access: frozenset[tuple[int, int]] = frozenset()
    """Pairs of GPUs, of which the first cannot read the second."""
    shared_memory: int | None = None
    """The free bytes. 0 where there is no writable /dev/shm."""
    flashinfer_lacks_nvcc: bool = False
    """FlashInfer is installed, with no built kernels, and would find no compiler."""


def gather_facts(pairs: Iterable[tuple[int, int]]) -> NodeFacts:
    """`pairs` are the GPUs whose peer access matters."""
    import torch

    capabilities, apart = {}, set()
    # Unlike the count of GPUs, this is false where CUDA cannot start.
    if torch.cuda.is_available():
        gpus = range(torch.cuda.device_count())
        capabilities = {gpu: torch.cuda.get_device_capability(gpu) for gpu in gpus}
        shown = (pair for pair in pairs if max(pair) in gpus)
        apart = {pair for pair in shown if not torch.cuda.can_device_access_peer(*pair)}
    built_for = [int(part) for part in (torch.version.cuda or "").split(".") if part]
    return NodeFacts(
        _driver_cuda(),
        (built_for[0], built_for[1]) if built_for else None,
        capabilities,
        frozenset(apart),
        free_bytes(SHARED_MEMORY),
        _flashinfer_lacks_nvcc(),
    )


def free_bytes(folder: Path) -> int | None:
    if not os.access(folder, os.W_OK):
        return 0
    usage = shutil.disk_usage(folder)
    # A tmpfs without a limit reports a size of 0.
    return usage.free if usage.total else None


def flashinfer_finds_nvcc(variables: Mapping[str, str], default: str = "/usr/local/cuda") -> bool:
    """In the places, and the order, in which FlashInfer 0.6 looks."""
    if "FLASHINFER_NVCC" in variables:
        return True
    home = variables.get("CUDA_HOME") or variables.get("CUDA_PATH")
    if not home and shutil.which("nvcc", path=variables.get("PATH")):
        return True
    return os.access(Path(home or default, "bin/nvcc"), os.X_OK)


def _flashinfer_lacks_nvcc() -> bool:
    package = importlib.util.find_spec("flashinfer")
    if package is None or flashinfer_finds_nvcc(os.environ):
        return False
    workspace = os.environ.get("FLASHINFER_WORKSPACE_BASE") or Path.home()
    built = [Path(workspace, ".cache/flashinfer"), Path(package.origin or "").parent / "data/aot"]
    has_kernels = any(any(folder.rglob("*.so")) for folder in built)
    return not has_kernels and importlib.util.find_spec("flashinfer_jit_cache") is None


def _driver_cuda() -> Version | None:
    """From the library that torch will load, so a forward-compatible one counts."""
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return (
        None if failed or not version.value else (version.value // 1000, version.value % 1000 // 10)
    )
