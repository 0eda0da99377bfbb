"""Paths as users write them."""

import os
from pathlib import Path


def user_path(text: str | Path) -> Path:
    """With `~` expanded. An unknown `~user` stays as it is, where pathlib would raise."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
