"""Problem files that a suite issues at many sizes."""

import functools
import re
from pathlib import Path

from rl.problem import Sizes


def at_sizes(name: str, sizes: Sizes) -> str:
    """A template's source with its constants rewritten, so that the prompt shows the real sizes."""
    return re.sub(
        r"^(\w+) = (\d+)$",
        lambda match: f"{match[1]} = {sizes.get(match[1], match[2])}",
        _read(name),
        flags=re.MULTILINE,
    )


@functools.cache
def _read(name: str) -> str:
    return Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
