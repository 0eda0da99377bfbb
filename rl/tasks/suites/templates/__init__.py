"""Problem files that a suite issues at many sizes."""

import functools
from pathlib import Path

from rl.problem import Sizes, with_sizes


def at_sizes(name: str, sizes: Sizes) -> str:
    """A template's source with its constants rewritten, so that the prompt shows the real sizes."""
    return with_sizes(_read(name), sizes)


@functools.cache
def _read(name: str) -> str:
    return Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
