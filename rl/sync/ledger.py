"""Makes a rank's calls safe to repeat, and refuses those that come late or out of turn."""

from collections.abc import Callable
from typing import Any

from rl.sync.calls import RoundCall, SyncError


class Ledger:
    """Remembers how each call of the newest round ended."""

    def __init__(self) -> None:
        self.round = 0
        self._replies: dict[type[RoundCall], Any] = {}
        self._order = 0

    def once(self, call: RoundCall, action: Callable[[RoundCall], Any]) -> Any:
        """The reply of `action(call)`. Once it has succeeded, a repeat does not run it again."""
        if call.round < self.round:
            raise SyncError(f"refused a late {call.phase} of round {call.round} in {self.round}")
        if call.round > self.round:
            self.round, self._replies, self._order = call.round, {}, 0
        if type(call) in self._replies:
            return self._replies[type(call)]
        if call.order < self._order:
            raise SyncError(f"refused a late {call.phase}: round {call.round} has moved on")
        if call.needs and call.needs not in self._replies:
            raise SyncError(f"refused a {call.phase} before a {call.needs.__name__.lower()}")
        self._order = call.order
        self._replies[type(call)] = action(call)
        return self._replies[type(call)]
