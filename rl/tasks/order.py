"""The order in which tasks are met."""

import random
from collections import deque
from collections.abc import Sequence
from typing import Any

from rl.seeds import derive_seed


class TaskOrder:
    """Every task once an epoch, shuffled anew for each."""

    def __init__(self, ids: Sequence[str], seed: int) -> None:
        self._first, self._seed = list(ids), seed
        self._rewind()

    def add(self, id: str) -> None:
        """It joins the present epoch, at a random one of the places that are left."""
        chooser = random.Random(derive_seed(self._seed, "place", id))
        self._left.insert(chooser.randint(0, len(self._left)), id)
        self._added[id] = self._taken

    def take(self, count: int) -> list[str]:
        return [self._next() for _ in range(count)]

    def state_dict(self) -> dict[str, Any]:
        return {"taken": self._taken, "added": dict(self._added)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rewind()
        for id, taken in state.get("added", {}).items():
            self.take(taken - self._taken)
            self.add(id)
        self.take(state["taken"] - self._taken)

    def _rewind(self) -> None:
        self._taken = self._epochs = 0
        self._left: deque[str] = deque()
        self._added: dict[str, int] = {}
        """Each with how many had been taken when it came."""

    def _next(self) -> str:
        if not self._left:
            ids = sorted([*self._first, *self._added])
            shuffler = random.Random(derive_seed(self._seed, "order", self._epochs))
            self._left.extend(shuffler.sample(ids, len(ids)))
            self._epochs += 1
        self._taken += 1
        return self._left.popleft()
