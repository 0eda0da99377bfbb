"""Reasoning that a client's chat template has opened, which its replies do not show."""

import re

from rl.reasoning import CLOSERS, CLOSING, OPENING, has_tags
from rl.scoring.extract import syntax_error
from rl.scoring.remote.messages import Refusal

_TAG = re.compile(f"{OPENING}|{CLOSING}")
_OPENERS = {closer: opener for opener, closer in CLOSERS.items()}


class OpenedReasoning:
    """Of one session, as other clients may have other templates."""

    def __init__(self) -> None:
        self._unsent: str | None = None
        """A tag that a reply has closed, from a client that did not say what its template opens."""

    def whole(self, text: str, prefill: str | None) -> str:
        """The reply from its true start. Refuses what may be a draft."""
        if prefill is not None:
            return text if text.lstrip().startswith(prefill.strip()) else prefill + text
        if "```" not in text or not syntax_error(text):
            return text  # A file, not a reply.
        first = _TAG.search(text)
        if first and first[0] in _OPENERS and text.count("```", 0, first.start()) % 2 == 0:
            self._unsent = _OPENERS[first[0]]
        if self._unsent and not has_tags(text) and text.rpartition("```")[2].strip():
            raise Refusal(
                "VALIDATION_ERROR",
                f"an earlier reply closed a {self._unsent} that it had not opened, so this one may "
                f'have been cut off inside its reasoning. Give reset prefill="{self._unsent}" if '
                'your chat template opens that, and prefill="" if it does not',
            )
        return text
