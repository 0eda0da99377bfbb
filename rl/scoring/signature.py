"""All that a kernel may assume of its arguments, apart from their tensors' values."""

from typing import Any

import torch


def call_signature(value: Any) -> str:
    """`rl optimize` copies this into its file, to tell the calls that were verified from others."""
    if isinstance(value, dict):
        return call_signature(list(value.items()))
    if isinstance(value, tuple | list):
        return f"({', '.join(map(call_signature, value))})"
    if not isinstance(value, torch.Tensor):
        return repr(value)
    plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    if not plain or value.is_nested or value.is_neg() or value.is_conj():
        return "no plain tensor"
    # The stride of an extent of 1 is never used.
    strides = [step * (size != 1) for size, step in zip(value.shape, value.stride(), strict=True)]
    unaligned = " unaligned" if value.storage_offset() * value.itemsize % 16 else ""
    return f"{value.dtype}{list(value.shape)} strides {strides}{unaligned}"
