"""Paths as users write them."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rl.errors import UsageError

_SHOWN = 8


def user_path(text: str | Path) -> Path:
    """With `~` expanded. An unknown `~user` stays as it is, where pathlib would raise."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def some_of(paths: Sequence[Path], folder: Path) -> str:
    """The first few, as seen from `folder`, for a message."""
    names = ", ".join(str(path.relative_to(folder)) for path in paths[:_SHOWN])
    return f"{names} and {len(paths) - _SHOWN} more" if len(paths) > _SHOWN else names


def require_no_file_in_the_way(key: str, text: str) -> None:
    """Of the folder that a config `key` names. A dry run may lack the right to make it."""
    path = user_path(text).absolute()
    nearest = next(each for each in (path, *path.parents) if each.exists())
    if not nearest.is_dir():
        raise UsageError(f'{key} = "{text}", but {nearest} is a file.')


def make_folder(path: Path) -> None:
    with writing_to(path):
        path.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """A failure to write is the user's to mend, so it names the path."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None
