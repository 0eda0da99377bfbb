"""Picks the transport from where the ranks are."""

from collections.abc import Sequence

from rl.config.sync import SyncConfig
from rl.sync.calls import SyncError
from rl.sync.manifest import Location

# Set for each rank of a sync that crosses hosts: where the others reach it.
ADDRESS_VARIABLE = "KERNELSMITH_SYNC_ADDRESS"


def choose_transport(
    senders: Sequence[Location], receivers: Sequence[Location], settings: SyncConfig
) -> str:
    """The transport that `settings` names, or else the fastest that can join these ranks."""
    everyone = [*senders, *receivers]
    one_host = len({location.host for location in everyone}) == 1
    on_gpus = all(location.gpu for location in everyone)
    sender_gpus = {location.gpu for location in senders}
    in_reach = one_host and all(sender_gpus <= location.reachable_gpus for location in receivers)

    transport: str = settings.transport
    if transport == "auto":
        shared = any(location.gpu in sender_gpus for location in receivers)
        # NCCL refuses two ranks on one GPU, unless they were started for it.
        on_one_gpu = "cuda_ipc" if in_reach else "gloo"
        transport = "gloo" if not on_gpus else on_one_gpu if shared else "nccl"

    if transport != "gloo" and not on_gpus:
        lack = "the Trainer and the Generator on GPUs"
    elif transport == "cuda_ipc" and not in_reach:
        lack = "every GPU of the Trainer to be visible to the Generator, with peer access"
    elif not one_host and settings.rendezvous_dir is None:
        lack = "sync.rendezvous_dir, a folder that all hosts share"
    else:
        return transport
    raise SyncError(f'sync.transport = "{settings.transport}": {transport} needs {lack}.')
