"""Takes the guard off a kernel, to judge it again."""

from collections.abc import Callable
from pathlib import Path

from rl.scoring.guard.writing import MARK


def without_guard(text: str, origin: Path, warn: Callable[[str], None]) -> str:
    """The Scorer would refuse PyTorch's work on any hardware and sizes but the guard's."""
    kernel, mark, _ = text.partition(MARK)
    if mark:
        warn(f"{origin}: judging the kernel alone, without the guard that follows it.")
    return kernel
