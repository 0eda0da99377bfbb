"""Makes untrusted text safe to print."""

import re

# Control characters other than tab and newline, and the marks that reorder text.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out every character that a terminal would act on instead of showing."""
    return _ACTIVE.sub(lambda match: ascii(match.group())[1:-1], text.replace("\r\n", "\n"))
