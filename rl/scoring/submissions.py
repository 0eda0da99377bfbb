"""Makes a Reply of what a user hands in: text, or a file."""

import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path

from rl.errors import UsageError
from rl.paths import user_path
from rl.scoring.guard.writing import MARK
from rl.text_files import read_python
from rl.types import Reply

Submission = str | os.PathLike[str] | Reply
FILE_NAME = re.compile(r"[^\n\0]{1,1000}\.(py|md|txt)", re.IGNORECASE)


def as_reply(submission: Submission) -> Reply:
    """A string is never read as a path, or a model could earn a reward by naming a file."""
    if isinstance(submission, Reply):
        return submission
    if isinstance(submission, os.PathLike):
        return Reply(read_kernel(user_path(os.fspath(submission)), warnings.warn))
    if not isinstance(submission, str):
        kind = type(submission).__name__
        raise UsageError(f"a kernel is given as its source, a Path or a Reply, not as a {kind}.")
    if FILE_NAME.fullmatch(submission):
        warnings.warn(f"{submission!r} is judged as text. For a file, give a Path.", stacklevel=3)
    return Reply(without_guard(submission, "the text", warnings.warn))


def read_kernel(path: Path, warn: Callable[[str], None]) -> str:
    # A comment in another encoding is no reason to refuse the file.
    return without_guard(read_python(path, lenient=True), path, warn)


def without_guard(text: str, origin: Path | str, warn: Callable[[str], None]) -> str:
    """Of a file by `rl optimize`. The Scorer would refuse PyTorch's work on any hardware and sizes
    but the guard's."""
    kernel, mark, _ = text.partition(MARK)
    if mark:
        warn(f"{origin}: judging the kernel alone, without the guard that follows it.")
    return kernel
