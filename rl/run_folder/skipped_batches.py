"""Keeps the batch of an update that was skipped, for a look at what made it not finite."""

from pathlib import Path

from safetensors.torch import save

from rl.types import Batch

FORMAT_VERSION = 1


def keep_batch(folder: Path, step: int, batch: Batch) -> Path:
    tensors = {name: value.clone() for name, value in vars(batch).items() if value is not None}
    folder.mkdir(exist_ok=True)
    path = folder / f"step-{step:08d}.safetensors"
    path.write_bytes(save(tensors, {"format_version": str(FORMAT_VERSION)}))
    return path
