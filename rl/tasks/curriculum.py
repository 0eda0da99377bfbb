"""Chooses tasks by level and measured pass rate."""

import random
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from rl.seeds import derive_seed
from rl.tasks.order import TaskOrder
from rl.types import Group

# A level's pass rate is that of its last this many episodes, and unknown before half as many.
WINDOW = 128
# Keeps levels that always or never pass in the mix, so that a change is noticed.
_LEAST_WEIGHT = 0.02


class Curriculum:
    """Open levels are drawn in proportion to p(1 - p): the variance that GRPO learns from."""

    def __init__(self, levels: Mapping[str, int], seed: int, promotion_rate: float) -> None:
        self._level_of, self._seed, self._promotion_rate = dict(levels), seed, promotion_rate
        self._levels = sorted(set(levels.values()))
        self._orders = {
            level: TaskOrder([id for id in levels if levels[id] == level], seed)
            for level in self._levels
        }
        self._passes: dict[int, deque[bool]] = {
            level: deque(maxlen=WINDOW) for level in self._levels
        }
        self._open, self._draws = 1, 0

    @property
    def highest_level(self) -> int:
        return self._levels[self._open - 1]

    def add(self, id: str, level: int) -> None:
        """A new level is open at once if a higher one is."""
        if level not in self._levels:
            self._open += level < self.highest_level
            self._levels = sorted([*self._levels, level])
            self._orders[level] = TaskOrder([], self._seed)
            self._passes[level] = deque(maxlen=WINDOW)
        self._level_of[id] = level
        self._orders[level].add(id)

    def take(self, count: int) -> list[str]:
        levels = self._levels[: self._open]
        rates = (0.5 if (rate := self._rate(level)) is None else rate for level in levels)
        weights = [_LEAST_WEIGHT + rate * (1 - rate) for rate in rates]
        self._draws += 1
        chooser = random.Random(derive_seed(self._seed, "level", self._draws))
        chosen = chooser.choices(levels, weights, k=count)
        return [self._orders[level].take(1)[0] for level in chosen]

    def observe(self, groups: Sequence[Group]) -> None:
        for group in groups:
            self._passes[self._level_of[group.task]].extend(each.solved for each in group.judged)
        rate = self._rate(self.highest_level)
        if rate is not None and rate >= self._promotion_rate:
            self._open = min(self._open + 1, len(self._levels))

    def state_dict(self) -> dict[str, Any]:
        levels = {
            str(level): [self._orders[level].state_dict(), list(self._passes[level])]
            for level in self._levels
        }
        return {"open": self._open, "draws": self._draws, "levels": levels}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Tasks that came later are to be added first."""
        self._open, self._draws = min(state["open"], len(self._levels)), state["draws"]
        for level in self._levels:
            if saved := state["levels"].get(str(level)):
                self._orders[level].load_state_dict(saved[0])
                self._passes[level] = deque(saved[1], maxlen=WINDOW)

    def _rate(self, level: int) -> float | None:
        passes = self._passes[level]
        return sum(passes) / len(passes) if len(passes) >= WINDOW // 2 else None
