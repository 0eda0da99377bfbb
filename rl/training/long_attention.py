"""cuDNN's attention for long sequences. On Hopper it is twice as fast as FlashAttention 2.

It takes one square causal problem a call, and builds a kernel for each length. So lengths are
rounded up, and zeros stand in for the queries of a shared prefix.
"""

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
    pieces = zip(
        queries.split(list(segments.query_lengths)),
        keys.split(list(segments.key_lengths)),
        values.split(list(segments.key_lengths)),
        strict=True,
    )
    with sdpa_kernel(_BACKENDS, set_priority=True):
        outputs = [_attend(*piece) for piece in pieces]
    return torch.cat(outputs)


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    shared, after = len(keys) - len(queries), _rounded(len(keys)) - len(keys)
    output = F.scaled_dot_product_attention(
        _square(queries, shared, after),
        _square(keys, 0, after),
        _square(values, 0, after),
        is_causal=True,
        enable_gqa=True,
    )
    rows = output.transpose(1, 2).squeeze(0)
    return rows[shared : len(keys)] if shared or after else rows


def _square(rows: Tensor, before: int, after: int) -> Tensor:  # [1, heads, length, head size]
    padded = F.pad(rows, (0, 0, 0, 0, before, after)) if before or after else rows
    return padded[None].transpose(1, 2)


def _rounded(length: int) -> int:
    return -(-length // _LENGTH_STEP) * _LENGTH_STEP
