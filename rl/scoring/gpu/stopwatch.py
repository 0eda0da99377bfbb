"""Times calls on the GPU, the baseline's and the candidate's in the same way."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch

from rl.scoring.gpu.trace import Activity, Trace
from rl.scoring.outcome import Duration
from rl.scoring.protocol import Device

# On an H100 about half of all 45 µs calls lose a further 1.2 µs, and a plain median jumps between
# the two times.
CALLS_PER_SAMPLE = 3


class Label(IntEnum):
    """On whose behalf something was launched."""

    NONE = 0
    START = 1
    JUDGE = 2
    PYTORCH = 3


@dataclass(frozen=True)
class Lap:
    """What one call ran."""

    stream: int
    """The stream on which the call began."""
    activities: list[Activity]

    @property
    def seconds(self) -> float:
        """From the first start to the last end on any stream, with the gaps in between."""
        if not self.activities:
            return 0.0
        return (max(each.end for each in self.activities) - self.activities[0].start) / 1e9


class Stopwatch:
    def __init__(self) -> None:
        self.device = describe_device()
        self.trace = Trace()
        self._larger_than_l2 = torch.empty(self.device.l2_bytes, dtype=torch.int32, device="cuda")

    def begin_lap(self, head_start: float) -> None:
        """Keep the GPU busy while Python queues the call's launches, then empty the L2 cache."""
        with self.trace.labelled(Label.START):
            torch.cuda._sleep(max(1, int(head_start * self.device.clock_hertz)))
        self.empty_l2()

    def empty_l2(self) -> None:
        with self.trace.labelled(Label.JUDGE):
            self._larger_than_l2.zero_()

    def laps(self) -> list[Lap]:
        laps: list[Lap] = []
        for activity in self.trace.drain():
            if activity.label == Label.START:
                laps.append(Lap(activity.stream, []))
            elif laps and activity.label != Label.JUDGE:
                laps[-1].activities.append(activity)
        return laps


def watch_memory() -> Callable[[], int]:
    """Gives the most bytes that PyTorch has held since now, beyond what it holds now."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return lambda: torch.cuda.max_memory_allocated() - before


def median_duration(calls: Sequence[float]) -> Duration:
    """Each sample is the quickest of a few calls in a row."""
    starts = range(0, len(calls), CALLS_PER_SAMPLE)
    samples = [min(calls[start : start + CALLS_PER_SAMPLE]) for start in starts]
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    median = max(median, 1e-9)
    return Duration(median, (high - low) / 2 / median, len(samples))


def describe_device() -> Device:
    properties: Any = torch.cuda.get_device_properties(0)
    return Device(
        name=properties.name,
        capability=(properties.major, properties.minor),
        multiprocessors=properties.multi_processor_count,
        shared_memory=properties.shared_memory_per_block_optin,
        memory=properties.total_memory,
        l2_bytes=properties.L2_cache_size,
        clock_hertz=properties.clock_rate * 1e3,
        # Two transfers in each cycle of a clock that is given in kHz.
        bytes_per_second=2 * properties.memory_clock_rate * 1e3 * properties.memory_bus_width / 8,
    )
