"""Cuts a batch into microbatches in which a prefix that sequences share is computed once.

Sequences are sorted, so that each follows the one that it shares the most with. A sequence adds
a segment of rows for its own tokens only; those rows attend to the shared ones and to themselves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rl.types import Batch


@dataclass(frozen=True)
class Segments:
    """Who attends to whom. A segment's queries are the last of its keys."""

    key_rows: Tensor  # [keys], each segment's in the order of its sequence
    query_starts: Tensor  # [segments + 1], int32
    key_starts: Tensor  # [segments + 1], int32
    query_lengths: tuple[int, ...]
    key_lengths: tuple[int, ...]


@dataclass(frozen=True)
class Microbatch:
    tokens: Tensor  # [rows]
    positions: Tensor  # [rows]
    segments: Segments
    target_rows: Tensor  # [targets], the row that predicts each token in the loss mask
    target_tokens: Tensor  # [targets]
    target_index: Tensor  # [targets], where that token is in the batch

    def to(self, device: torch.device) -> "Microbatch":
        return replace(_moved(self, device), segments=_moved(self.segments, device))


@dataclass(frozen=True)
class _Sequence:
    start: int
    inputs: np.ndarray
    """Its tokens but the last, which predicts nothing."""
    targets: np.ndarray
    """The positions of the inputs that are followed by a token in the loss mask."""


def pack(batch: Batch, budget: int, shares: int = 1, spare: int = 0) -> list[list[Microbatch]]:
    """The microbatches of each data-parallel rank, each of at most `budget` rows unless one
    sequence alone has more. Every rank gets equally many, so that no collective waits for ever.

    However long a shared prefix is, `spare` rows may follow it. Without them, a prompt that fills
    the budget is computed again for each of its replies."""
    plans = [_fill(share, budget, spare) for share in _divide(_sorted_sequences(batch), shares)]
    count = max(1, *map(len, plans))
    return [
        [_assemble(members, batch) for members in plan + [[]] * (count - len(plan))]
        for plan in plans
    ]


def _sorted_sequences(batch: Batch) -> list[_Sequence]:
    tokens, mask = batch.tokens.numpy(), batch.loss_mask.numpy()
    ends = np.cumsum(np.bincount(batch.sequence_ids.numpy())).tolist()
    sequences = [
        _Sequence(start, tokens[start : end - 1], np.flatnonzero(mask[start + 1 : end]))
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    wanted = (sequence for sequence in sequences if len(sequence.targets))
    return sorted(wanted, key=lambda sequence: sequence.inputs.tobytes())


def _shared(before: Sequence[_Sequence], sequence: _Sequence) -> int:
    """How many leading tokens `sequence` has in common with the last of `before`."""
    if not before:
        return 0
    length = min(len(before[-1].inputs), len(sequence.inputs))
    differences = np.flatnonzero(before[-1].inputs[:length] != sequence.inputs[:length])
    return int(differences[0]) if len(differences) else length


def _divide(sequences: list[_Sequence], shares: int) -> list[list[_Sequence]]:
    """Runs of neighbours, with about equally many rows each."""
    costs = [
        len(sequence.inputs) - _shared(sequences[max(index - 1, 0) : index], sequence)
        for index, sequence in enumerate(sequences)
    ]
    total = sum(costs)
    divided: list[list[_Sequence]] = [[] for _ in range(shares)]
    for sequence, cost, done in zip(sequences, costs, accumulate(costs), strict=True):
        divided[min(int((done - cost / 2) / total * shares), shares - 1)].append(sequence)
    return divided


def _fill(sequences: list[_Sequence], budget: int, spare: int) -> list[list[_Sequence]]:
    plan: list[list[_Sequence]] = []
    rows = 0
    for sequence in sequences:
        shared = _shared(plan[-1] if plan else [], sequence)
        added = len(sequence.inputs) - shared
        if not plan or rows + added > max(budget, shared + spare if spare else 0):
            plan.append([])
            rows, added = 0, len(sequence.inputs)
        plan[-1].append(sequence)
        rows += added
    return plan


def _assemble(members: list[_Sequence], batch: Batch) -> Microbatch:
    tokens, positions, keys, target_rows, target_index = [], [], [], [], []
    rows = np.empty(0, dtype=np.int64)
    used = 0
    for index, sequence in enumerate(members):
        shared = _shared(members[max(index - 1, 0) : index], sequence)
        added = len(sequence.inputs) - shared
        rows = np.concatenate([rows[:shared], used + np.arange(added)])
        used += added
        if added:
            tokens.append(sequence.inputs[shared:])
            positions.append(shared + np.arange(added))
            keys.append(rows)
        target_rows.append(rows[sequence.targets])
        target_index.append(sequence.start + 1 + sequence.targets)
    if not members:
        # A rank with nothing to do still runs the model, on one row that predicts nothing.
        tokens = positions = keys = [np.zeros(1, dtype=np.int64)]
    query_lengths, key_lengths = tuple(map(len, tokens)), tuple(map(len, keys))
    segments = Segments(
        _joined(keys), _starts(query_lengths), _starts(key_lengths), query_lengths, key_lengths
    )
    targets = _joined(target_index)
    return Microbatch(
        _joined(tokens),
        _joined(positions),
        segments,
        _joined(target_rows),
        torch.from_numpy(batch.tokens.numpy()[targets.numpy()]),  # torch would wake its threads.
        targets,
    )


def _joined(pieces: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate([np.empty(0, dtype=np.int64), *pieces]))


def _starts(lengths: Sequence[int]) -> Tensor:
    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)


_Record = TypeVar("_Record", Segments, Microbatch)


def _moved(record: _Record, device: torch.device) -> _Record:
    values = {entry.name: getattr(record, entry.name) for entry in fields(record)}
    tensors: dict[str, Any] = {
        name: value.to(device) for name, value in values.items() if torch.is_tensor(value)
    }
    return replace(record, **tensors)
