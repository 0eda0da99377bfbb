"""Caps that hold for a whole process tree, which no resource limit does."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

MAX_PROCESSES = 32
MAX_THREADS = 256
MAX_SCRATCH_BYTES = 1 << 30
MAX_SCRATCH_FILES = 20_000
MAX_OUTPUT_BYTES = 16 << 20
_MOST_STAGED_BYTES = 64 << 30
_CACHES = re.compile("torchinductor_.*|cache")
_PAGE = os.sysconf("SC_PAGE_SIZE")


def staging_bytes() -> int:
    """Host memory for a problem's inputs and weights on their way to a GPU."""
    return min(os.sysconf("SC_PHYS_PAGES") * _PAGE // 2, _MOST_STAGED_BYTES)


def groups_over_limit(leaders: Mapping[int, int]) -> dict[int, str]:
    """Each process group that has taken too much, with what it took. `leaders` has their bytes."""
    members: dict[int, list[int]] = defaultdict(list)
    for name in os.listdir("/proc"):  # noqa: PTH208 - ten times a second, over every process
        with contextlib.suppress(OSError):
            if name.isdigit() and (group := os.getpgid(int(name))) in leaders:
                members[group].append(int(name))
    over = {}
    for group, pids in members.items():
        usage = [_threads_and_memory(pid) for pid in pids[: MAX_PROCESSES + 1]]
        if len(pids) > MAX_PROCESSES:
            over[group] = f"started more than {MAX_PROCESSES} processes"
        elif sum(threads for threads, _ in usage) > MAX_THREADS:
            over[group] = f"started more than {MAX_THREADS} threads"
        elif sum(memory for _, memory in usage) > leaders[group] < sum(map(_own_share, pids)):
            over[group] = "ran out of host memory"
    return over


def output_over_limit(log: Path) -> str | None:
    with contextlib.suppress(OSError):
        if log.lstat().st_size > MAX_OUTPUT_BYTES:
            return f"printed more than {MAX_OUTPUT_BYTES >> 20} MiB"
    return None


def scratch_over_limit(scratch: Path, compiles: bool) -> str | None:
    """Where the Scorer itself `compiles` baselines, PyTorch's and Triton's caches do not count."""
    files = size = 0
    for folder, folders, names in os.walk(scratch):
        if compiles:
            folders[:] = [name for name in folders if not _CACHES.fullmatch(name)]
        for name in folders + names:
            files += 1
            with contextlib.suppress(OSError):
                size += os.lstat(f"{folder}/{name}").st_blocks * 512
            if files > MAX_SCRATCH_FILES or size > MAX_SCRATCH_BYTES:
                return "filled its scratch folder"
    return None


def resident_bytes(pid: int) -> int:
    return _threads_and_memory(pid)[1]


def _own_share(pid: int) -> int:
    """Resident memory, with shared pages split among their processes. Slow, so asked second."""
    with contextlib.suppress(OSError):
        if found := re.search(r"Pss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text()):
            return int(found[1]) << 10
    return resident_bytes(pid)


def _threads_and_memory(pid: int) -> tuple[int, int]:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return int(fields[17]), int(fields[21]) * _PAGE
    except (OSError, IndexError):
        return 0, 0
