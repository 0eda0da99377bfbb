"""The order in which tasks are met."""

import random
from collections.abc import Sequence

from rl.seeds import derive_seed


class TaskOrder:
    """Every task once an epoch, shuffled anew for each."""

    def __init__(self, ids: Sequence[str], seed: int) -> None:
        self._ids, self._seed = sorted(ids), seed
        self._taken = 0
        self._shuffled: tuple[int, list[str]] = (-1, [])

    def take(self, count: int) -> list[str]:
        first, self._taken = self._taken, self._taken + count
        return [self._at(position) for position in range(first, self._taken)]

    def state_dict(self) -> dict[str, int]:
        return {"taken": self._taken}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._taken = state["taken"]

    def _at(self, position: int) -> str:
        epoch, index = divmod(position, len(self._ids))
        if self._shuffled[0] != epoch:
            shuffler = random.Random(derive_seed(self._seed, "order", epoch))
            self._shuffled = epoch, shuffler.sample(self._ids, len(self._ids))
        return self._shuffled[1][index]
