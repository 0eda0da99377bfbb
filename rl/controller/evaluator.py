"""Samples and scores replies to a fixed set of tasks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl.actors.group import ActorGroup
from rl.controller.episodes import EpisodePlayer, Sampling
from rl.controller.preflight import Plan
from rl.evaluation.overlap import sides, trained_on
from rl.evaluation.rates import summarise, unscored
from rl.evaluation.repairs import repair_rates
from rl.evaluation.stored import episodes_file
from rl.run_folder.durable import write_whole
from rl.run_folder.episodes import episode_record
from rl.run_folder.strict_json import strict_json
from rl.tasks.loading import HELD_OUT, sampling_of_evaluation
from rl.types import Group


class Evaluator:
    def __init__(self, plan: Plan, task_ids: Sequence[str], roles: ActorGroup) -> None:
        config, settings = plan.config, plan.config.eval
        sampling = Sampling(
            settings.samples,
            settings.temperature,
            sampling_of_evaluation(config).generator.max_new_tokens,
            settings.turns,
            config.rollouts.stop_when_correct,
        )
        self._player = EpisodePlayer(plan, sampling, roles.generator, roles.scorer)
        self._levels = {id.removeprefix(HELD_OUT): plan.levels[id] for id in task_ids}
        # KernelBench divides by the whole level, so a problem that cannot run counts as failed.
        self._unfit: list[str] = []
        if config.scorer.checks == "kernelbench":
            own = {id.startswith(HELD_OUT) for id in task_ids}
            asked = {id for id in plan.levels if id.startswith(HELD_OUT) in own}
            self._unfit = sorted(asked - set(task_ids))
            self._levels |= {id.removeprefix(HELD_OUT): plan.levels[id] for id in self._unfit}
        measured, training = sides(plan.tasks)
        if not measured and task_ids:  # Evaluation is the job's own work, and nothing is trained.
            measured, training = training, {}
        self.trained_on = len(
            trained_on(measured, config.model.name, training).keys() & self._levels
        )
        self._task_ids, self._turns, self._samples = task_ids, settings.turns, settings.samples

    async def evaluate(self, step: int = 0, run: Path | None = None) -> dict[str, Any]:
        """With the same seeds each time, so that a change is the model's. The episodes are kept in
        the folder of the `run`, if there is one."""
        groups = await self.play()
        plain = [replace(group, task=group.task.removeprefix(HELD_OUT)) for group in groups]
        if run is not None:
            episodes = (each for group in groups for each in group.episodes)
            lines = (strict_json(episode_record(step, each)) + "\n" for each in episodes)
            path = episodes_file(run, step)
            path.parent.mkdir(exist_ok=True)
            write_whole(path, "".join(lines))
        of_turns = {"turns": self._turns, "repair_rates": repair_rates(plain)}
        return summarise(plain, self._levels) | of_turns | {"trained_on": self.trained_on}

    async def play(self) -> list[Group]:
        """A whole group for each task."""
        played = await self._player.play([("eval", id) for id in self._task_ids])
        unfit = (Group(id, [], ["the problem cannot run"]) for id in self._unfit)
        return [self._completed(group) for group in (*played, *unfit)]

    def _completed(self, group: Group) -> Group:
        scored, fault = {each.sample: each for each in group.episodes}, next(iter(group.faults), "")
        samples = range(self._samples)
        return Group(group.task, [scored.get(n) or unscored(group.task, n, fault) for n in samples])
