"""`rl score` as a Python function."""

import ctypes
import dataclasses

from rl.config.scoring import RewardConfig, ScorerConfig
from rl.errors import UsageError
from rl.problem import Problem
from rl.scoring.judge import Judge
from rl.scoring.lane import gpu_name
from rl.types import Reply, Verdict


def score(
    problem: Problem | str,
    candidate: str,
    device: str | None = None,
    timeout: float | None = None,
    scorer: ScorerConfig | None = None,
    reward: RewardConfig | None = None,
) -> Verdict:
    """Judge one file's text, or a model's whole reply. For many, keep a `Judge` open instead.

    `problem` may be a built-in id or a path. `device` is "cpu" or "cuda"; None takes a GPU if
    there is one.
    """
    if isinstance(problem, str):
        from rl.tasks.catalog import find_problem

        problem = find_problem(problem)
    config = dataclasses.replace(scorer or ScorerConfig(), spares=1)
    if timeout is not None:
        config = dataclasses.replace(config, timeout=timeout)
    with Judge(config, reward or RewardConfig(), gpus_for(device)[:1]) as judge:
        return judge.judge(problem, Reply(candidate))


def gpus_for(device: str | None) -> tuple[int, ...]:
    """The `gpus` of a `Judge` for "cpu", for "cuda", or for None: whatever there is."""
    if device not in (None, "cpu", "cuda"):
        raise UsageError(f'device "{device}" is not known. Use cpu or cuda.')
    gpus = () if device == "cpu" else tuple(i for i in range(_installed_gpus()) if gpu_name(i))
    if device == "cuda" and not gpus:
        raise UsageError("No CUDA GPU is visible. Use the device cpu to verify without timing.")
    return gpus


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
