"""Times calls on the GPU, the baseline's and the candidate's in the same way."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

import torch

from rl.scoring.gpu.trace import Activity, Trace
from rl.scoring.outcome import Duration
from rl.scoring.protocol import Device

# On an H100 about half of all 45 µs calls lose a further 1.2 µs, and a plain median jumps between
# the two times.
CALLS_PER_SAMPLE = 3
# Programs take turns on a GPU, of about 2 ms each. The probe's waits outlast a few of those.
_PROBE_WAITS, _WAIT_SECONDS, _PROBES = 12, 5e-4, 3
_MOST_STRETCH = 1.2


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

    @property
    def stretch(self) -> float:
        """For launches that are all alike: the lap's time, over theirs at the quickest's pace."""
        quickest = min((each.end - each.start for each in self.activities), default=0)
        return self.seconds * 1e9 / max(quickest * len(self.activities), 1)


class Stopwatch:
    def __init__(self) -> None:
        self.device = describe_device()
        self.trace = Trace()
        self.spilled_bytes: dict[str, int] = {}
        """By the name of each Triton kernel, as it was last launched. CUPTI does not tell."""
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

    def crowded(self) -> bool:
        """Whether another program keeps taking turns on the GPU. Call with the trace stopped.

        A list of processes would not tell: a container hides them, and an idle one does no harm.
        """
        self.trace.start()
        try:
            return all(self._probe().stretch > _MOST_STRETCH for _ in range(_PROBES))
        finally:
            self.trace.stop()

    def _probe(self) -> Lap:
        self.begin_lap(_WAIT_SECONDS)
        for _ in range(_PROBE_WAITS):
            torch.cuda._sleep(int(_WAIT_SECONDS * self.device.clock_hertz))
        return self.laps()[-1]


def watch_memory() -> Callable[[], int]:
    """Gives the most bytes that PyTorch has held since now, beyond what it holds now."""
    torch.cuda.reset_peak_memory_stats()
    before = torch_bytes("allocated")
    return lambda: torch_bytes("allocated", "peak") - before


def torch_bytes(kind: Literal["allocated", "reserved"], when: str = "current") -> int:
    """`torch.cuda.memory_allocated` and its kin flatten and sort every statistic each time."""
    return torch.cuda.memory_stats_as_nested_dict()[f"{kind}_bytes"]["all"][when]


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
