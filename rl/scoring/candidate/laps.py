"""Holds what really ran on the GPU in one call against the rules."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import median
from typing import Any

from rl.scoring.candidate.conduct import Conduct
from rl.scoring.candidate.observer import FEW_NUMBERS
from rl.scoring.candidate.pretend_cuda import ON_THE_HOST, OTHER_STREAM
from rl.scoring.candidate.runner import NO_KERNEL
from rl.scoring.gpu.stopwatch import Label, Lap
from rl.scoring.gpu.trace import Activity
from rl.scoring.outcome import MOST_KERNELS, NAME_LENGTH, KernelTime
from rl.scoring.protocol import Rules


def account_for(lap: Lap, rules: Rules, conduct: Conduct) -> tuple[float, float]:
    """The call's seconds, and the share of its GPU time spent in the submission's own kernels."""
    # What the observer let PyTorch do is labelled; all the rest must be the submission's own.
    unlabelled = [each for each in lap.activities if each.label != Label.PYTORCH]
    own = [each for each in unlabelled if each.kind == "kernel"]
    for kernel in own:
        if not conduct.owns_kernel(kernel.name):
            conduct.reject(
                f"A kernel that is not yours ran on the GPU: {_readable(kernel.name)}. "
                "Libraries may not do the work."
            )
    if not own:
        conduct.reject(NO_KERNEL)
    conduct.announce_launch()
    if any(each.stream != lap.stream for each in unlabelled):
        conduct.reject(OTHER_STREAM)
    downloaded = sum(each.nbytes for each in lap.activities if each.kind == "download")
    if downloaded > 8 * FEW_NUMBERS and not rules.as_kernelbench:
        conduct.reject(ON_THE_HOST)
    if not rules.copies_allowed and any(each.kind == "copy" for each in unlabelled):
        conduct.reject("A memcpy moves the data, which is the whole of this problem.")
    busy = sum(each.end - each.start for each in lap.activities)
    return lap.seconds, sum(each.end - each.start for each in own) / max(busy, 1)


def kernel_times(laps: Sequence[Lap], spilled_bytes: Mapping[str, int]) -> list[dict[str, Any]]:
    """The longest kernels of the last call, each with its median time in the calls that ran it."""

    def by_name(lap: Lap) -> dict[str, list[Activity]]:
        found: dict[str, list[Activity]] = {}
        for each in lap.activities:
            if each.kind == "kernel":
                found.setdefault(each.name, []).append(each)
        return found

    calls = [by_name(lap) for lap in laps]
    kernels = [
        KernelTime(
            _readable(name),
            median(sum(e.end - e.start for e in call[name]) for call in calls if name in call)
            / 1e9,
            len(launches),
            launches[-1].registers,
            spilled_bytes.get(name),
            own=launches[-1].label != Label.PYTORCH,
        )
        for name, launches in calls[-1].items()
    ]
    kernels.sort(key=lambda kernel: -kernel.seconds)
    return [asdict(kernel) for kernel in kernels[:MOST_KERNELS]]


def _readable(name: str) -> str:
    """The first few words of a mangled C++ name."""
    if not name.startswith("_Z"):
        return name[:NAME_LENGTH]
    words: list[str] = []
    position = 0
    while len(words) < 3 and (found := re.compile(r"\d+").search(name, position)):
        position = found.end() + int(found[0])
        if not name.startswith("_GLOBAL__", found.end()):
            words.append(name[found.end() : position])
    return "::".join(words)[:NAME_LENGTH]
