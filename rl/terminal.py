"""Writing to a terminal: untrusted text made safe, and a reader that may have gone."""

import os
import re
import select
from collections.abc import Iterator
from contextlib import contextmanager

# Control characters other than tab and newline, and the marks that reorder text.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out every character that a terminal would act on instead of showing."""
    return _ACTIVE.sub(lambda match: ascii(match.group())[1:-1], text.replace("\r\n", "\n"))


@contextmanager
def surviving_hang_up() -> Iterator[None]:
    """Around a write to the terminal or a pipe. If its reader has gone, output is dropped from then
    on, so that a run can still save."""
    try:
        yield
    except (OSError, SystemExit):  # rich answers a broken pipe with SystemExit.
        for descriptor in (1, 2):
            poll = select.poll()
            poll.register(descriptor, 0)
            if poll.poll(0):
                os.dup2(null := os.open(os.devnull, os.O_WRONLY), descriptor)
                os.close(null)
