"""The memory through which a verifier hands a candidate its inputs and takes its outputs."""

import mmap
import os
from typing import Protocol

import torch
from torch import Tensor

from rl.memory_files import memory_file
from rl.scoring.protocol import Slot
from rl.scoring.tensors import span

# Between tensors lies at least this much poison, so that reading past one's end shows.
GAP_BYTES = 4096
# Every float type reads this byte, repeated, as NaN.
POISON_BYTE = 0xFF


class Arena(Protocol):
    descriptor: int
    nbytes: int

    def window(self, offset: int, nbytes: int) -> Tensor:
        """Part of the arena, as a tensor of bytes with a storage of its own."""

    def close(self) -> None: ...


class HostArena:
    def __init__(self, descriptor: int, nbytes: int) -> None:
        self.descriptor = descriptor
        self.nbytes = nbytes
        self._memory = mmap.mmap(descriptor, nbytes)

    @classmethod
    def create(cls, nbytes: int) -> "HostArena":
        # If a candidate could shrink it, the verifier would die on its next read.
        return cls(memory_file("arena", nbytes), nbytes)

    def window(self, offset: int, nbytes: int) -> Tensor:
        return torch.frombuffer(self._memory, dtype=torch.uint8, count=nbytes, offset=offset)

    def close(self) -> None:
        # The mapping goes with the last tensor that looks into it.
        os.close(self.descriptor)


class ArenaLayout:
    """Gives out slots, one after another."""

    def __init__(self) -> None:
        self.nbytes = GAP_BYTES

    def place(self, tensor: Tensor, keep_layout: bool = True) -> Slot:
        if not keep_layout:
            tensor = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        shape, strides, start = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        dtype = str(tensor.dtype).removeprefix("torch.")
        length = max(start + span(shape, strides), 1)
        slot = Slot(self.nbytes, shape, strides, dtype, tensor.itemsize, start, length)
        self.nbytes += (-(-length * tensor.itemsize // GAP_BYTES) + 1) * GAP_BYTES
        return slot


def view_at(memory: Tensor, slot: Slot) -> Tensor:
    """Into a window from the arena's start. Quicker than `tensor_at`, but it shares its storage."""
    start = slot.offset // slot.itemsize + slot.start
    return memory.view(getattr(torch, slot.dtype)).as_strided(slot.shape, slot.strides, start)


def tensor_at(arena: Arena, slot: Slot) -> Tensor:
    raw = arena.window(slot.offset, slot.length * slot.itemsize)
    return raw.view(getattr(torch, slot.dtype)).as_strided(slot.shape, slot.strides, slot.start)
