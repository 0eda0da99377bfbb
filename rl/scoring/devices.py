"""Chooses the GPUs that judge, without starting CUDA."""

import ctypes

from rl.config.scoring import ScorerConfig
from rl.errors import UsageError
from rl.scoring.lane import gpu_name


def gpus_for(device: str | None) -> tuple[int, ...]:
    """The `gpus` of a `Judge` for "cpu", for "cuda", or for None: whatever there is."""
    if device not in (None, "cpu", "cuda"):
        raise UsageError(f'device "{device}" is not known. Use cpu or cuda.')
    gpus = () if device == "cpu" else tuple(i for i in range(_installed_gpus()) if gpu_name(i))
    if device == "cuda" and not gpus:
        raise UsageError("No CUDA GPU is visible. Use the device cpu to verify without timing.")
    return gpus


def default_gpus(scorer: ScorerConfig) -> tuple[int, ...]:
    """Those that the section names, or else the first one, if there is one."""
    return () if scorer.device == "cpu" else scorer.gpus or gpus_for(None)[:1]


def _installed_gpus() -> int:
    """Asked of NVML, which leaves CUDA unstarted in this process."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return 0
    count = ctypes.c_uint(0)
    if nvml.nvmlInit_v2() == 0:
        nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        nvml.nvmlShutdown()
    return count.value
