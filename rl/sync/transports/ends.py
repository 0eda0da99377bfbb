"""Opens a rank's end of the transport that its link names."""

import torch

from rl.sync.transports import buckets, cuda_ipc
from rl.sync.transports.link import Inlet, Link, Outlet


def open_outlet(link: Link, rank: int, device: torch.device, dtype: torch.dtype) -> Outlet:
    if link.transport == "cuda_ipc":
        return cuda_ipc.IpcOutlet(link)
    return buckets.BucketOutlet(link, rank, device, dtype)


def open_inlet(link: Link, rank: int, device: torch.device, dtype: torch.dtype) -> Inlet:
    if link.transport == "cuda_ipc":
        return cuda_ipc.IpcInlet(link, device)
    return buckets.BucketInlet(link, rank, device, dtype)
