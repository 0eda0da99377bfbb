"""Reads and writes weights in the folder format of transformers."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from rl.errors import RunError, UsageError
from rl.models.architecture import EMBEDDING, OUTPUT, Architecture
from rl.models.companions import write_companions
from rl.models.hub import WEIGHTS_FILE, WEIGHTS_INDEX, read_json, weight_files
from rl.models.weights import Shard

FILE_BYTES = 4 << 30
_ROWS_AT_ONCE = 4096


def check_weights(architecture: Architecture) -> None:
    """Compare the files' headers with the config. Only a head that is said to be tied is read."""
    stored: dict[str, tuple[int, ...]] = {}
    for file in weight_files(architecture.folder):
        try:
            with safe_open(file, "pt") as content:
                names = content.keys()
                stored |= {name: tuple(content.get_slice(name).get_shape()) for name in names}
        except (OSError, SafetensorError) as error:
            raise UsageError(f"{file} cannot be read: {error}.") from None
    for name, shape in architecture.weight_shapes().items():
        if stored.get(name) != shape:
            found = f"has the shape {list(stored[name])}" if name in stored else "is missing"
            raise UsageError(
                f"{architecture.folder}: {name} {found}, but config.json implies {list(shape)}."
            )
    if architecture.tied and OUTPUT in stored and not _head_is_embedding(architecture, stored):
        raise UsageError(
            f"{architecture.folder}: config.json says tie_word_embeddings, but the weights hold "
            f"an {OUTPUT} that differs from the embedding, and tying would lose it. "
            'Set "tie_word_embeddings": false there.'
        )


def _head_is_embedding(architecture: Architecture, stored: Mapping[str, tuple[int, ...]]) -> bool:
    if (shape := stored[EMBEDDING]) != stored[OUTPUT]:
        return False
    for first in range(0, shape[0], _ROWS_AT_ONCE):
        size = min(_ROWS_AT_ONCE, shape[0] - first), shape[1]
        both = [Shard(name, torch.empty(size), (first, 0), shape) for name in (EMBEDDING, OUTPUT)]
        load_shards(architecture.folder, both)
        if not torch.equal(both[0].tensor, both[1].tensor):
            return False
    return True


@torch.no_grad()
def load_shards(folder: Path, shards: Iterable[Shard]) -> None:
    """Each rank reads only its own pieces."""
    waiting = {shard.name: shard for shard in shards if shard.tensor.numel()}
    for file in weight_files(folder):
        with safe_open(file, "pt") as content:
            for name in waiting.keys() & set(content.keys()):
                shard = waiting.pop(name)
                shard.tensor.copy_(content.get_slice(name)[shard.region])
    if waiting:
        raise UsageError(f"{folder} lacks the weight {min(waiting)}.")


def check_layout(architecture: Architecture, shards: Iterable[Shard]) -> None:
    """Of an engine that has just read the model's files by itself. A sync proves that bytes arrive
    where the shards say, and this proves that the engine keeps those weights there."""
    shapes = architecture.weight_shapes()
    held: dict[str, list[Shard]] = {}
    for shard in shards:
        if shard.name in shapes:  # The manifest names any other.
            held.setdefault(shard.name, []).append(shard)
    for file in weight_files(architecture.folder):
        with safe_open(file, "pt") as content:
            for name in sorted(held.keys() & set(content.keys())):
                for shard in held[name]:
                    stored = content.get_slice(name)[shard.region].to(shard.tensor)
                    if not torch.equal(stored, shard.tensor):
                        raise RunError(
                            f"the engine has rearranged {name} as it loaded it, so a sync would "
                            "corrupt it. Use another model, or other arguments for the engine."
                        )


def save_model(
    source: Path,
    target: Path,
    weights: Iterable[tuple[str, torch.Tensor]],
    dtype: torch.dtype,
    file_bytes: int = FILE_BYTES,
    thinking: bool | None = None,
) -> None:
    """Write `weights` with the config and tokenizer of `source`. `target` appears only whole."""
    # No user's folder has this name, so one that is there is what a killed save left.
    partial = target.with_name(f".{target.name}.kernelsmith-partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        _write_weights(partial, weights, dtype, file_bytes)
        config = read_json(source / "config.json")
        config["dtype"] = config["torch_dtype"] = str(dtype).removeprefix("torch.")
        (partial / "config.json").write_text(json.dumps(config, indent=2))
        write_companions(source, partial, thinking)
        partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _write_weights(
    partial: Path, weights: Iterable[tuple[str, torch.Tensor]], dtype: torch.dtype, file_bytes: int
) -> None:
    files: dict[str, str] = {}
    total = 0
    for number, tensors in enumerate(_in_files(weights, dtype, file_bytes), start=1):
        file = f"model-{number:05d}.safetensors"
        save_file(tensors, partial / file, metadata={"format": "pt"})
        files |= dict.fromkeys(tensors, file)
        total += sum(tensor.nbytes for tensor in tensors.values())
        tensors.clear()
    if number == 1:
        (partial / file).rename(partial / WEIGHTS_FILE)
    else:
        index = {"metadata": {"total_size": total}, "weight_map": files}
        (partial / WEIGHTS_INDEX).write_text(json.dumps(index, indent=2))


def _in_files(
    weights: Iterable[tuple[str, torch.Tensor]], dtype: torch.dtype, file_bytes: int
) -> Iterator[dict[str, torch.Tensor]]:
    tensors: dict[str, torch.Tensor] = {}
    size = 0
    for name, weight in weights:
        if tensors and size + weight.numel() * dtype.itemsize > file_bytes:
            yield tensors
            tensors, size = {}, 0
        tensors[name] = weight.to("cpu", dtype).contiguous()
        size += tensors[name].nbytes
    yield tensors
