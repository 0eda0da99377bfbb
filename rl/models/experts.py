"""transformers and vLLM stack a layer's experts, and a checkpoint has a matrix for each.

The checkpoint's names are those of a sync and of an export, so neither meets a third dimension.
"""

from collections.abc import Iterator

from torch import Tensor

from rl.models.weights import Shard

# Others name their experts otherwise in a checkpoint.
EXPERT_FAMILIES = ("qwen3_moe",)
_STACKED = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}


def unstacked(name: str, tensor: Tensor, first: int = 0) -> Iterator[tuple[str, Tensor]]:
    """Views, by their names in a checkpoint, of a parameter whose experts count from `first`."""
    if tensor.ndim != 3:
        yield name, tensor
        return
    experts, _, stack = name.rpartition(".")
    for index, expert in enumerate(tensor, start=first):
        parts = _STACKED[stack]
        for part, matrix in zip(parts, expert.chunk(len(parts)), strict=True):
            yield f"{experts}.{index}.{part}.weight", matrix


def stored_shards(shard: Shard) -> list[Shard]:
    """Of a parameter's shard, which holds whole experts if it holds any."""
    if shard.tensor.ndim != 3:
        return [shard]
    matrices = unstacked(shard.name, shard.tensor, shard.offset[0])
    return [Shard(name, matrix, (0, 0), tuple(matrix.shape)) for name, matrix in matrices]
