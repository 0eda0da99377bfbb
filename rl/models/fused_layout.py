"""Where each weight lies in vLLM's parameters: Q, K and V fused, gate and up fused, KV heads
copied where there are more ranks than heads, and the vocabulary padded."""

from collections.abc import Iterator, Mapping

from torch import Tensor

from rl.errors import RunError
from rl.models.architecture import EMBEDDING, OUTPUT, Architecture
from rl.models.families import part_of, split_dimension, split_name
from rl.models.weights import Shard


def fused_shards(
    parameters: Mapping[str, Tensor], architecture: Architecture, rank: int, tp: int
) -> list[Shard]:
    shapes = architecture.weight_shapes()
    shards: list[Shard] = []
    for name, parameter in parameters.items():
        block, module, leaf = split_name(name)
        if stacked := [part for part in architecture.block if part.fused_name == module]:
            names = [f"{block}{part.name}.{leaf}" for part in stacked]
            shards += _unfused(parameter.data, names, shapes, architecture, rank, tp)
            continue
        # An output layer that should be tied and is not must show up in the manifest.
        shape = shapes.get(EMBEDDING if name == OUTPUT else name, tuple(parameter.shape))
        tensor, offset = parameter.data, (0,) * parameter.ndim
        if name in (EMBEDDING, OUTPUT):
            first = min(rank * len(tensor), architecture.vocabulary)
            tensor, offset = tensor[: architecture.vocabulary - first], (first, 0)
        elif split_dimension(name) == 1:
            offset = (0, rank * tensor.shape[1])
        shards.append(Shard(name, tensor, offset, shape))
    return shards


def _unfused(
    fused: Tensor,
    names: list[str],
    shapes: Mapping[str, tuple[int, ...]],
    architecture: Architecture,
    rank: int,
    tp: int,
) -> Iterator[Shard]:
    used = 0
    for name in names:
        is_kv = (part := part_of(name)) and "kv_width" in part.axes
        pieces = min(tp, architecture.kv_heads) if is_kv else tp
        rows = shapes[name][0] // pieces
        offset = (rank * pieces // tp * rows, *[0] * (fused.ndim - 1))
        yield Shard(name, fused[used : used + rows], offset, shapes[name])
        used += rows
    if used != len(fused):
        raise RunError(f"the engine's fused {names[0]} has {len(fused)} rows, not {used}.")
