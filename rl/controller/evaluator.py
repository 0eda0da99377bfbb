"""Samples and scores replies to a fixed set of tasks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl.config.scoring import ScorerConfig
from rl.controller.episodes import Assignment, EpisodePlayer
from rl.evaluation.rates import summarise, unscored
from rl.evaluation.repairs import repair_rates
from rl.evaluation.speed import first_speed
from rl.evaluation.stored import episodes_file, write_groups
from rl.tasks.loading import HELD_OUT
from rl.tasks.protocol import Task, level_of
from rl.types import Group


class Evaluator:
    def __init__(
        self,
        player: EpisodePlayer,
        tasks: Mapping[str, Task],
        fit: Collection[str],
        settings: ScorerConfig,
        seen: Collection[str] = (),
    ) -> None:
        """Of the `tasks`, those that are `fit` are played, and those `seen` were trained on."""
        self._player, self._assignments = player, [Assignment("eval", id, tasks[id]) for id in fit]
        # KernelBench divides by the whole level, so a problem that cannot run counts as failed.
        self._unfit = sorted(tasks.keys() - set(fit)) if settings.checks == "kernelbench" else []
        counted = (*fit, *self._unfit)
        self._levels = {id.removeprefix(HELD_OUT): level_of(tasks[id]) for id in counted}
        self._trained_on = len(self._levels.keys() & set(seen))

    async def evaluate(self, step: int, run: Path) -> dict[str, Any]:
        """With the same seeds each time, so that a change is the model's. The episodes are kept in
        the folder of the `run`."""
        groups = await self.play()
        write_groups(episodes_file(run, step), step, groups)
        return self.summary(groups)

    def summary(self, groups: Sequence[Group]) -> dict[str, Any]:
        plain = [replace(group, task=group.task.removeprefix(HELD_OUT)) for group in groups]
        of_turns = {"turns": self._player.sampling.turns, "repair_rates": repair_rates(plain)}
        rates = summarise(plain, self._levels) | first_speed(plain)
        return rates | of_turns | {"trained_on": self._trained_on}

    async def play(self) -> list[Group]:
        """A whole group for each task."""
        played = await self._player.play(self._assignments)
        unfit = (Group(id, [], ["the problem cannot run"]) for id in self._unfit)
        return [self._completed(group) for group in (*played, *unfit)]

    def _completed(self, group: Group) -> Group:
        scored, fault = {each.sample: each for each in group.episodes}, next(iter(group.faults), "")
        samples = range(self._player.sampling.samples)
        return Group(group.task, [scored.get(n) or unscored(group.task, n, fault) for n in samples])
