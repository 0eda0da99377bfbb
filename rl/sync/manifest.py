"""What each rank says that it holds, and every way in which the two sides disagree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Block(NamedTuple):
    """A rectangle of one weight, in the whole weight's coordinates. A vector is one row."""

    name: str
    row: int
    column: int
    rows: int
    columns: int

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def overlap(self, other: "Block") -> "Block":
        """The part that both blocks cover. Its size may be 0."""
        row, column = max(self.row, other.row), max(self.column, other.column)
        rows = min(self.row + self.rows, other.row + other.rows) - row
        columns = min(self.column + self.columns, other.column + other.columns) - column
        return Block(self.name, row, column, max(rows, 0), max(columns, 0))

    def __str__(self) -> str:
        rows, columns = self.row + self.rows, self.column + self.columns
        return f"{self.name}[{self.row}:{rows}, {self.column}:{columns}]"


class Piece(NamedTuple):
    """One shard, without its data."""

    block: Block
    full_shape: tuple[int, ...]
    dtype: str
    """As it is sent, or as it is stored in the engine."""
    itemsize: int


@dataclass(frozen=True)
class Location:
    """Where a rank's weights live."""

    host: str
    gpu: str | None
    """The GPU's UUID, which unlike its index is the same in every process. None on the CPU."""
    reachable_gpus: frozenset[str] = frozenset()
    """The GPUs whose memory a kernel on this rank can read."""


@dataclass(frozen=True)
class Manifest:
    """One rank's account of its share of the model."""

    pieces: tuple[Piece, ...]
    ties: Mapping[str, str]
    location: Location


def mismatches(senders: Sequence[Manifest], receivers: Sequence[Manifest]) -> list[str]:
    """One line for each reason why these weights cannot go into that engine."""
    found = list(_tie_mismatches(senders, receivers))
    sent, wanted = _by_name(senders), _by_name(receivers)
    held = [{piece.block.name for piece in manifest.pieces} for manifest in receivers]
    for name in sorted(sent.keys() | wanted.keys()):
        if name not in sent:
            found.append(f"{name}: the Generator has it, the Trainer does not")
        elif name not in wanted:
            found.append(f"{name}: the Trainer has it, the Generator does not")
        elif lacking := [rank for rank, names in enumerate(held) if name not in names]:
            found.append(f"{name}: missing on Generator ranks {lacking}")
        else:
            found.extend(f"{name}: {line}" for line in _piece_mismatches(sent[name], wanted[name]))
    return found


def _by_name(manifests: Iterable[Manifest]) -> dict[str, set[Piece]]:
    pieces = defaultdict(set)
    for manifest in manifests:
        for piece in manifest.pieces:
            pieces[piece.block.name].add(piece)
    return pieces


def _tie_mismatches(senders: Sequence[Manifest], receivers: Sequence[Manifest]) -> Iterator[str]:
    for alias in sorted({alias for manifest in (*senders, *receivers) for alias in manifest.ties}):
        sent, wanted = (
            {f"tied to {m.ties[alias]}" if alias in m.ties else "not tied" for m in side}
            for side in (senders, receivers)
        )
        if len(sent | wanted) > 1:
            yield f"{alias}: {_contrast(sent, wanted)}"


def _piece_mismatches(sent: set[Piece], wanted: set[Piece]) -> Iterator[str]:
    dtypes = {piece.dtype for piece in sent}, {piece.dtype for piece in wanted}
    if len(set.union(*dtypes)) > 1:
        yield _contrast(*dtypes)
    shapes = [{f"shape {list(piece.full_shape)}" for piece in side} for side in (sent, wanted)]
    if len(set.union(*shapes)) > 1:
        yield _contrast(*shapes)
        return
    rows, columns = (1, *next(iter(sent)).full_shape)[-2:]
    for role, pieces in (("Trainer", sent), ("Generator", wanted)):
        blocks = {piece.block for piece in pieces if piece.block.size}
        if any(b.overlap(Block(b.name, 0, 0, rows, columns)) != b for b in blocks):
            yield f"a shard of the {role} lies outside the weight"
            continue
        cover = _cover(blocks, rows, columns)
        if (cover == 0).any():
            yield f"the {role}'s shards leave a gap"
        if role == "Trainer" and (cover > 1).any():
            yield "the Trainer's shards overlap without being equal"


def _cover(blocks: set[Block], rows: int, columns: int) -> np.ndarray:
    """How many blocks cover each cell of the grid that their edges draw."""
    ys = sorted({0, rows}.union(*((b.row, b.row + b.rows) for b in blocks)))
    xs = sorted({0, columns}.union(*((b.column, b.column + b.columns) for b in blocks)))
    cover = np.zeros((len(ys) - 1, len(xs) - 1), dtype=int)
    for block in blocks:
        top, bottom = ys.index(block.row), ys.index(block.row + block.rows)
        left, right = xs.index(block.column), xs.index(block.column + block.columns)
        cover[top:bottom, left:right] += 1
    return cover


def _contrast(sent: set[str], wanted: set[str]) -> str:
    trainer, generator = (" and ".join(sorted(side)) for side in (sent, wanted))
    return f"{trainer} in the Trainer, {generator} in the Generator"
