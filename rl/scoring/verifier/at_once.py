"""Clears most calls of a round together: for small tensors, launching and waiting is all the cost.

It only ever spares a call the check of its own, and never finds fault with one.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import torch
from torch import Tensor

from rl.scoring.tensors import same_bits
from rl.scoring.verifier.tolerance import Expected

_MOST_ELEMENTS = 1 << 24
_PLAIN = (torch.float16, torch.bfloat16, torch.float32, torch.int32, torch.int64)
# So that rounding in another order cannot pass what `Expected.accepts` would not.
_STRICTER = 1 - 1e-6


def unchanged(pairs: Sequence[tuple[Tensor, Tensor]]) -> set[int]:
    """The places at which the two are known to have the same bits."""
    given, now = [one for one, _ in pairs], [other for _, other in pairs]
    kinds = [(each.shape, each.dtype) if each.dtype in _PLAIN else None for each in given]
    found: set[int] = set()
    for places in _batches(kinds, given):
        if same_bits(*(torch.stack([side[at] for at in places]) for side in (given, now))):
            found.update(places)
    return found


def accepted(pairs: Sequence[tuple[Expected, Tensor]]) -> set[int]:
    """The places at which the output is known to be right."""
    expected, outputs = [one for one, _ in pairs], [other for _, other in pairs]
    found: set[int] = set()
    for places in _batches(list(map(_kind, expected, outputs)), outputs):
        batch = [expected[at] for at in places]
        values = torch.stack([each.values for each in batch]).reshape(len(batch), -1)
        errors = torch.stack([outputs[at] for at in places]).reshape(values.shape)
        errors = errors.to(values.dtype).sub_(values).abs_()
        bounds = values.abs_().nan_to_num_(0, 0)
        bounds.mul_(values.new_tensor([[each.relative] for each in batch]))
        bounds.add_(torch.stack([each.allowed for each in batch])[:, None]).mul_(_STRICTER)
        right = (errors <= bounds).all(1).tolist()
        found.update(at for at, good in zip(places, right, strict=True) if good)
    return found


def _kind(expected: Expected, output: Tensor) -> Hashable:
    values, allowed = expected.values, expected.allowed
    plain = output.is_floating_point() and values.is_floating_point() and not expected.drift
    if (
        plain
        and values.shape == output.shape
        and (allowed.dim(), allowed.dtype) == (0, values.dtype)
    ):
        return values.shape, values.dtype, output.dtype
    return None


def _batches(kinds: Sequence[Hashable], tensors: Sequence[Tensor]) -> Iterator[list[int]]:
    """Places of one kind. A tensor that is large or empty is in none."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for at, (kind, tensor) in enumerate(zip(kinds, tensors, strict=True)):
        if kind is not None and 0 < 4 * tensor.numel() <= _MOST_ELEMENTS:
            alike[kind].append(at)
    for places in alike.values():
        size = _MOST_ELEMENTS // tensors[places[0]].numel()
        yield from (places[start : start + size] for start in range(0, len(places), size))
