"""GPU memory that another process maps through a file descriptor, and can reach nothing beyond."""

import os
from types import SimpleNamespace
from typing import Any

import torch
from cuda.bindings import driver
from torch import Tensor

_BY_DESCRIPTOR = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
_GRANULE = 32 << 20


class GpuArena:
    def __init__(self, descriptor: int, nbytes: int, handle: Any = None) -> None:
        self.descriptor = descriptor
        self.nbytes = nbytes
        if handle is None:
            handle = _call(driver.cuMemImportFromShareableHandle, descriptor, _BY_DESCRIPTOR)
        self._handle = handle
        self._address = _call(driver.cuMemAddressReserve, nbytes, 0, 0, 0)
        _call(driver.cuMemMap, self._address, nbytes, 0, handle, 0)
        access = driver.CUmemAccessDesc()
        access.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        access.location.id = 0
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        _call(driver.cuMemSetAccess, self._address, nbytes, [access], 1)

    @classmethod
    def create(cls, nbytes: int) -> "GpuArena":
        nbytes = -(-nbytes // _GRANULE) * _GRANULE
        properties = driver.CUmemAllocationProp()
        properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = 0
        properties.requestedHandleTypes = _BY_DESCRIPTOR
        try:
            handle = _call(driver.cuMemCreate, nbytes, properties, 0)
        except torch.OutOfMemoryError:
            torch.cuda.empty_cache()
            handle = _call(driver.cuMemCreate, nbytes, properties, 0)
        descriptor = _call(driver.cuMemExportToShareableHandle, handle, _BY_DESCRIPTOR, 0)
        return cls(int(descriptor), nbytes, handle)

    def window(self, offset: int, nbytes: int) -> Tensor:
        interface = {
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (int(self._address) + offset, False),
            "version": 2,
        }
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")

    def close(self) -> None:
        torch.cuda.synchronize()
        _call(driver.cuMemUnmap, self._address, self.nbytes)
        _call(driver.cuMemAddressFree, self._address, self.nbytes)
        _call(driver.cuMemRelease, self._handle)
        os.close(self.descriptor)


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise torch.OutOfMemoryError("CUDA out of memory")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None
