"""Who gets a lane next, and which submissions may meet the same inputs.

Submissions to one problem that wait together are a group. It takes nobody new once one of them has
been examined, so no member can have been written from feedback on the group's inputs.
"""

import contextlib
import itertools
import secrets
import threading
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True, order=True)
class Ticket:
    group: int
    number: int
    seed: int = field(compare=False)
    """The group's, which decides its weights and inputs."""
    subject: Hashable = field(compare=False)


class Line:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._numbers = itertools.count()
        self._open: dict[Hashable, Ticket] = {}
        """The first ticket of each group that can still be joined."""
        self._coming: set[Ticket] = set()
        self._ready: set[Ticket] = set()
        self._busy = False

    @contextlib.contextmanager
    def join(self, subject: Hashable = None) -> Iterator[Ticket]:
        """Without a subject, in a group of its own."""
        with self._changed:
            number = next(self._numbers)
            subject = number if subject is None else subject
            first = self._open.setdefault(
                subject, Ticket(number, number, secrets.randbits(62), subject)
            )
            ticket = Ticket(first.group, number, first.seed, subject)
            self._coming.add(ticket)
        try:
            yield ticket
        finally:
            with self._changed:
                self._coming.discard(ticket)
                if ticket.seed not in self.awaited():
                    self._close(ticket)

    @contextlib.contextmanager
    def served(self, ticket: Ticket) -> Iterator[None]:
        """One at a time, the oldest group first. Nobody waits for a member that still compiles."""
        with self._changed:
            self._ready.add(ticket)
            try:
                self._changed.wait_for(lambda: not self._busy and ticket == min(self._ready))
            finally:
                self._ready.remove(ticket)
                self._changed.notify_all()
            self._coming.discard(ticket)
            self._busy = True
        try:
            yield
        finally:
            with self._changed:
                self._close(ticket)
                self._busy = False
                self._changed.notify_all()

    def awaited(self) -> frozenset[int]:
        """The seeds of the groups with a member that has not been served."""
        with self._changed:
            return frozenset(ticket.seed for ticket in self._coming)

    def _close(self, ticket: Ticket) -> None:
        if self._open.get(ticket.subject, ticket).group == ticket.group:
            self._open.pop(ticket.subject, None)
