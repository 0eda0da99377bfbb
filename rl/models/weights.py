"""How a rank describes the weights that it holds, whatever its layout."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Shard:
    """A rectangular piece of one weight."""

    name: str
    """The weight's name in transformers, such as "model.layers.0.self_attn.q_proj.weight"."""
    tensor: torch.Tensor
    """A contiguous view of the live parameter's memory. It may have no rows."""
    offset: tuple[int, ...]
    """Where the piece starts in the whole weight."""
    full_shape: tuple[int, ...]

    @property
    def region(self) -> tuple[slice, ...]:
        """The index of this piece in the whole weight."""
        corners = zip(self.offset, self.tensor.shape, strict=True)
        return tuple(slice(start, start + size) for start, size in corners)


@dataclass(frozen=True)
class Weights:
    """One rank's share of a model. Several ranks may hold the same piece."""

    shards: Sequence[Shard]
    ties: Mapping[str, str]
    """Names that have no shard, because they are another weight: alias -> name."""
    dtype: torch.dtype
    """The precision that the model computes in. A Trainer's shards are fp32 whatever this is."""


class WeightsMemo:
    """Describing a model takes milliseconds, so it is redone only when a tensor has moved."""

    def __init__(self, describe: Callable[[], Weights]) -> None:
        self._describe = describe
        self._known: tuple[list[int], Weights] | None = None

    def of(self, live: Iterable[torch.Tensor]) -> Weights:
        addresses = [tensor.data_ptr() for tensor in live]
        if self._known is None or self._known[0] != addresses:
            self._known = addresses, self._describe()
        return self._known[1]
