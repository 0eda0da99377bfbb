"""Where the contents of each tensor came from."""

import ctypes
import zlib
from collections.abc import Iterable
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, UntypedStorage


class Ledger:
    """With `audited`, it also notices memory that changed where no observer was looking.

    That is for the CPU, where any Python code can compute. On a GPU the trace sees all work.
    """

    def __init__(self, audited: bool) -> None:
        self.from_kernels: WeakSet[UntypedStorage] = WeakSet()
        """Passed to one of the submission's kernels in this call, or made from such."""
        self.constants: WeakSet[UntypedStorage] = WeakSet()
        """A few numbers that Python supplied, such as a shape."""
        self.handed: WeakSet[UntypedStorage] = WeakSet()
        """The inputs and the reference's weights."""
        self._audited = audited
        self._checksums: WeakKeyDictionary[UntypedStorage, int] = WeakKeyDictionary()

    def begin_call(self, given: Iterable[Tensor]) -> None:
        """Whatever exists before a call's inputs are known cannot hold its answer."""
        self.from_kernels.clear()
        self.enter([*self._checksums, *storages(given)])

    def enter(self, written: Iterable[UntypedStorage]) -> None:
        if self._audited:
            self._checksums.update({storage: _checksum(storage) for storage in written})

    def holds_kernel_results(self, read: Iterable[UntypedStorage]) -> bool:
        return any(each in self.from_kernels and each not in self.handed for each in read)

    def accounts_for(self, read: Iterable[UntypedStorage]) -> bool:
        return not self._audited or all(
            self._checksums.get(storage) == _checksum(storage) for storage in read
        )


def storages(tensors: Iterable[Tensor]) -> list[UntypedStorage]:
    with torch._C.DisableTorchFunction():
        return [tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided]


def _checksum(storage: UntypedStorage) -> int:
    if not storage.nbytes() or storage.device.type != "cpu":
        return 0
    return zlib.crc32((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()))
