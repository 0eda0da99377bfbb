"""cuDNN's attention for long sequences. On Hopper it is twice as fast as FlashAttention 2.

It takes square causal problems of one length, and builds a kernel for each shape. So lengths are
rounded up, and zeros stand in for the queries of a shared prefix.
"""

from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from rl.training.packing import Segments

_LENGTH_STEP = 1024
# A shorter problem leaves part of the GPU idle, and its launch costs as much.
_SHORTEST_FULL = 4096
_RELATIVE_TIME = 0.6
_BACKENDS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]


def quicker_apart(segments: Segments) -> bool:
    """Whether that beats one call for all segments, in spite of the padding."""
    lengths = zip(segments.query_lengths, segments.key_lengths, strict=True)
    together = sum(keys**2 - (keys - queries) ** 2 for queries, keys in lengths)
    apart = sum(max(_rounded(keys), _SHORTEST_FULL) ** 2 for keys in segments.key_lengths)
    return _RELATIVE_TIME * apart < together


def attend_apart(queries: Tensor, keys: Tensor, values: Tensor, segments: Segments) -> Tensor:
    if len(segments.key_rows) > len(keys):  # Otherwise nothing is shared, and they are in order.
        keys, values = (each.index_select(0, segments.key_rows) for each in (keys, values))
    lengths = zip(segments.query_lengths, segments.key_lengths, strict=True)
    runs = [list(run) for _, run in groupby(lengths, key=lambda pair: _rounded(pair[1]))]
    with sdpa_kernel(_BACKENDS, set_priority=True):
        if len(runs) == 1:
            return _attend(queries, keys, values, runs[0])
        own, seen = ([sum(pair[side] for pair in run) for run in runs] for side in (0, 1))
        pieces = zip(queries.split(own), keys.split(seen), values.split(seen), runs, strict=True)
        return torch.cat([_attend(*piece) for piece in pieces])


def _attend(queries: Tensor, keys: Tensor, values: Tensor, run: list[tuple[int, int]]) -> Tensor:
    """`run` has the numbers of queries and keys of segments whose lengths round alike."""
    length, whole = _rounded(run[0][1]), [(0, seen) for _, seen in run]
    last = [(seen - own, seen) for own, seen in run]
    output = F.scaled_dot_product_attention(
        _padded(queries, last, length).transpose(1, 2),
        _padded(keys, whole, length).transpose(1, 2),
        _padded(values, whole, length).transpose(1, 2),
        is_causal=True,
        enable_gqa=True,
    ).transpose(1, 2)
    if len(queries) == len(run) * length:
        return output.flatten(0, 1)
    return torch.cat([rows[start:end] for rows, (start, end) in zip(output, last, strict=True)])


def _padded(rows: Tensor, places: list[tuple[int, int]], length: int) -> Tensor:
    """[segments, length, heads, head size], with each segment's rows at its place."""
    if len(rows) == len(places) * length:
        return rows.unflatten(0, (-1, length))
    pieces = zip(rows.split([end - start for start, end in places]), places, strict=True)
    return torch.stack(
        [F.pad(piece, (0, 0, 0, 0, start, length - end)) for piece, (start, end) in pieces]
    )


def _rounded(length: int) -> int:
    return -(-length // _LENGTH_STEP) * _LENGTH_STEP
