"""Works out which Trainer rank sends which block to which Generator rank, and in what order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rl.sync.manifest import Block, Manifest


class Move(NamedTuple):
    """One block's way from a shard of the sender to a shard of the receiver."""

    block: Block
    source_shard: int
    target_shard: int


@dataclass(frozen=True)
class Bucket:
    """The blocks that travel in one message."""

    sender: int
    receiver: int
    moves: tuple[Move, ...]

    @property
    def size(self) -> int:
        return sum(move.block.size for move in self.moves)


def plan_buckets(
    senders: Sequence[Manifest], receivers: Sequence[Manifest], bucket_size: int
) -> list[Bucket]:
    """Buckets of at most `bucket_size` elements that fill every receiver's shards once.

    Every rank works through its buckets in the order of this one list, so none can deadlock.
    """
    holders: dict[str, dict[Block, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for sender, manifest in enumerate(senders):
        for shard, piece in enumerate(manifest.pieces):
            holders[piece.block.name][piece.block].append((sender, shard))

    load = [0] * len(senders)
    moves: dict[tuple[int, int], list[Move]] = defaultdict(list)
    for receiver, manifest in enumerate(receivers):
        distance = [_distance(sender, manifest) for sender in senders]
        for target_shard, piece in enumerate(manifest.pieces):
            for held, copies in holders[piece.block.name].items():
                block = piece.block.overlap(held)
                if block.size:
                    *_, sender, shard = min((distance[s], load[s], s, i) for s, i in copies)
                    load[sender] += block.size
                    moves[sender, receiver].append(Move(block, shard, target_shard))

    # Receivers start with different senders, so that disjoint pairs transfer side by side.
    pairs = sorted(moves, key=lambda pair: ((pair[0] - pair[1]) % len(senders), pair[1]))
    return [Bucket(*pair, part) for pair in pairs for part in _fill(moves[pair], bucket_size)]


def sent_blocks(buckets: Iterable[Bucket], sender: int) -> list[tuple[int, Block]]:
    """(shard, block) for all that `sender` sends, once each, in the order of its checksums."""
    own = (move for bucket in buckets if bucket.sender == sender for move in bucket.moves)
    return list(dict.fromkeys((move.source_shard, move.block) for move in own))


class ExpectedChecksums:
    """Adds the checksums of the senders' blocks up to those of the receivers' shards."""

    def __init__(
        self, buckets: Sequence[Bucket], senders: int, receivers: Sequence[Manifest]
    ) -> None:
        blocks = [(s, *sent) for s in range(senders) for sent in sent_blocks(buckets, s)]
        position = {block: index for index, block in enumerate(blocks)}
        self._starts = np.cumsum([0, *(len(manifest.pieces) for manifest in receivers)])
        moves = [(bucket, move) for bucket in buckets for move in bucket.moves]
        self._terms = np.array([position[b.sender, m.source_shard, m.block] for b, m in moves])
        self._shards = np.array([self._starts[b.receiver] + m.target_shard for b, m in moves])

    def __call__(self, offered: Sequence[np.ndarray]) -> list[np.ndarray]:
        totals = np.zeros(self._starts[-1], dtype=np.int64)
        np.add.at(totals, self._shards, np.concatenate(offered)[self._terms])
        return np.split(totals, self._starts[1:-1])


def _distance(sender: Manifest, receiver: Manifest) -> int:
    here, there = sender.location, receiver.location
    return (here.host != there.host) + (here.gpu != there.gpu)


def _fill(moves: Iterable[Move], bucket_size: int) -> Iterator[tuple[Move, ...]]:
    bucket: list[Move] = []
    room = bucket_size
    for move in moves:
        for block in _split(move.block, bucket_size):
            if block.size > room:
                yield tuple(bucket)
                bucket, room = [], bucket_size
            bucket.append(move._replace(block=block))
            room -= block.size
    yield tuple(bucket)


def _split(block: Block, limit: int) -> Iterator[Block]:
    columns = min(block.columns, limit)
    rows = limit // columns
    for row in range(block.row, block.row + block.rows, rows):
        for column in range(block.column, block.column + block.columns, columns):
            yield block.overlap(Block(block.name, row, column, rows, columns))
