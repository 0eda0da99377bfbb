"""Where each weight lies in vLLM's parameters: Q, K and V fused, gate and up fused, experts
stacked, KV heads copied where there are more ranks than heads, and the vocabulary padded."""

import re
from collections.abc import Iterator, Mapping

from torch import Tensor

from rl.errors import RunError
from rl.models.architecture import EMBEDDING, OUTPUT, Architecture
from rl.models.experts import unstacked
from rl.models.weights import Shard

_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
_EXPERTS = re.compile(r"(.*\.experts)\.routed_experts\.(w13|w2)_weight")
_STACKS = {"w13": "gate_up_proj", "w2": "down_proj"}

Shapes = Mapping[str, tuple[int, ...]]


def fused_shards(
    parameters: Mapping[str, Tensor], architecture: Architecture, rank: int, tp: int
) -> list[Shard]:
    """By the checkpoint's names. A weight that it does not have keeps vLLM's, and so shows up in
    the manifest."""
    shapes = architecture.weight_shapes()
    # An output layer that should be tied and is not must show up there too.
    shapes.setdefault(OUTPUT, shapes[EMBEDDING])
    shards: list[Shard] = []
    for name, parameter in parameters.items():
        tensor = parameter.data
        if experts := _EXPERTS.fullmatch(name):
            matrices = unstacked(f"{experts[1]}.{_STACKS[experts[2]]}", tensor)
            shards += (_even_part(*each, shapes, rank) for each in matrices)
        elif name in (EMBEDDING, OUTPUT, "lm_head.bias") and name in shapes:
            first = min(rank * len(tensor), architecture.vocabulary)
            offset = (first, 0)[: tensor.ndim]
            shards.append(
                Shard(name, tensor[: architecture.vocabulary - first], offset, shapes[name])
            )
        else:
            parts = list(_unfused(name, tensor, shapes, architecture, rank, tp))
            shards += parts or [_even_part(name, tensor, shapes, rank)]
    return shards


def _even_part(name: str, tensor: Tensor, shapes: Shapes, rank: int) -> Shard:
    """The ranks split whichever extent is smaller than the checkpoint's."""
    shape = shapes.get(name, tuple(tensor.shape))
    extents = zip(tensor.shape, shape, strict=False)
    return Shard(name, tensor, tuple(rank * own * (own < full) for own, full in extents), shape)


def _unfused(
    name: str, fused: Tensor, shapes: Shapes, architecture: Architecture, rank: int, tp: int
) -> Iterator[Shard]:
    """Nothing, if it is no fusion of the checkpoint's weights."""
    module = name.rpartition(".")[0].rpartition(".")[2]
    parts = _FUSED.get(module, ())
    names = [name if name in shapes else name.replace(module, part) for part in parts]
    if not (names and all(each in shapes for each in names)):
        return
    used = first = 0
    for part, stored in zip(parts, names, strict=True):
        is_kv, whole = part in ("k_proj", "v_proj"), shapes[stored][0]
        if stored == name:  # Fused in the checkpoint too, but a rank has a piece of each part.
            attention = architecture.kv_width if is_kv else architecture.query_width
            whole = attention if module == "qkv_proj" else whole // 2
        pieces = min(tp, architecture.kv_heads) if is_kv else tp
        rows = whole // pieces
        offset = (first + rank * pieces // tp * rows, *[0] * (fused.ndim - 1))
        yield Shard(stored, fused[used : used + rows], offset, shapes[stored])
        used += rows
        first += whole * (stored == name)
    if used != len(fused):
        raise RunError(f"the engine's fused {names[0]} has {len(fused)} rows, not {used}.")
