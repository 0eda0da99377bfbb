"""Holds a machine's facts against a run's needs.

A fault is sure to end the run, and is refused. What only may, or only slows it, is a doubt.
"""

import sys
from collections.abc import Iterator

from rl.config.root import Config
from rl.errors import UsageError
from rl.runtime.node.facts import SHARED_MEMORY, NodeFacts, gather_facts
from rl.runtime.node.needs import NodeNeeds
from rl.runtime.placement import HERE, Placement

_MIB = 2**20
# A container's default is this much in all, which NCCL is known to exhaust.
_SHARED_MEMORY_FOR_EACH_GPU = 64 * _MIB
# Where vLLM 0.26 prefers FlashInfer: Blackwell for data centres, and the heads that it supports.
_FLASHINFER_CAPABILITY, _FLASHINFER_HEAD_SIZES = 10, (64, 128, 256, 512)
_MORE_SHARED_MEMORY = (
    "Give Docker --shm-size 16g or --ipc host, or a pod an emptyDir in memory at /dev/shm"
)
_FLASHINFER = (
    "attention back end here, FlashInfer, builds its kernels with nvcc, and finds none. Install "
    "the CUDA toolkit and set CUDA_HOME, or set generator.vllm_arguments = "
    '["attention_backend=FLASH_ATTN"]'
)


def check_node(config: Config, placement: Placement, head_size: int | None = None) -> None:
    """This machine. Call it before anything starts CUDA, which an old driver would fail."""
    if not placement.gpus_on(HERE):
        return
    refused, doubted = examine(NodeNeeds.of(config, placement, HERE, head_size))
    if refused:
        raise UsageError(f"this machine cannot carry the run: {'. Also, '.join(refused)}.")
    for doubt in doubted:
        print(f"warning: {doubt}.", file=sys.stderr)


def examine(needs: NodeNeeds) -> tuple[list[str], list[str]]:
    """The faults and the doubts of the machine that this process runs on."""
    facts = gather_facts(needs.ipc_pairs | needs.nccl_pairs)
    return list(faults(needs, facts)), list(doubts(needs, facts))


def faults(needs: NodeNeeds, facts: NodeFacts) -> Iterator[str]:
    driver, built_for = facts.driver_cuda, facts.torch_cuda
    # Within a major version, a later CUDA runs on an earlier driver.
    if driver and built_for and driver[0] < built_for[0]:
        yield (
            f"the NVIDIA driver runs CUDA up to {driver[0]}.{driver[1]}, and torch is built for "
            f"{built_for[0]}.{built_for[1]}. Update the driver, or install builds of torch and "
            f"vLLM for CUDA {driver[0]}"
        )
    if apart := needs.ipc_pairs & facts.without_peer_access:
        reader, read = min(apart)
        yield (
            f"the Generator's GPU {reader} has no peer access to the Trainer's GPU {read}, which "
            'sync.transport = "cuda_ipc" needs. Use "auto"'
        )
    if needs.engine_tp > 1 and facts.shared_memory == 0:
        yield (
            f"{SHARED_MEMORY} is full or cannot be written, and vLLM's ranks need it at "
            f"generator.tp = {needs.engine_tp}. {_MORE_SHARED_MEMORY}"
        )
    if facts.flashinfer_lacks_nvcc and _uses_flashinfer(needs, facts):
        yield f"vLLM's {_FLASHINFER}"


def doubts(needs: NodeNeeds, facts: NodeFacts) -> Iterator[str]:
    if apart := needs.nccl_pairs & facts.without_peer_access:
        first, second = min(apart)
        yield (
            f"GPUs {first} and {second} have no peer access, so NCCL joins them through the host's "
            "memory, which is slow. `nvidia-smi topo -p2p r` shows which GPUs have it"
        )
    gpus = len({gpu for pair in needs.nccl_pairs for gpu in pair})
    if facts.shared_memory is not None and facts.shared_memory < gpus * _SHARED_MEMORY_FOR_EACH_GPU:
        yield (
            f"{SHARED_MEMORY} has {facts.shared_memory // _MIB} MiB free, and NCCL may run out of "
            f'it on {gpus} GPUs, with an "unhandled system error". {_MORE_SHARED_MEMORY}'
        )
    if facts.flashinfer_lacks_nvcc and _uses_flashinfer(needs, facts) is None:
        yield f"vLLM's likely {_FLASHINFER}"


def _uses_flashinfer(needs: NodeNeeds, facts: NodeFacts) -> bool | None:
    """None where that depends on a head size that is not known."""
    if needs.attention_backend:
        return bool(needs.engine_gpus) and needs.attention_backend == "FLASHINFER"
    majors = {major for gpu, (major, _) in facts.capabilities.items() if gpu in needs.engine_gpus}
    if _FLASHINFER_CAPABILITY not in majors:
        return False
    return None if needs.head_size is None else needs.head_size in _FLASHINFER_HEAD_SIZES
