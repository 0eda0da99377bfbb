"""The Scorer's work: a verdict for any task's reply, with the user's own reward if there is one."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from rl.config.root import Config
from rl.problem import Problem
from rl.scoring.fitness import check_each
from rl.scoring.own_reward import finite, repaid
from rl.tasks.kernels import KernelTask, Subject, subject_of
from rl.tasks.loading import Section, load_tasks, reward_function
from rl.tasks.protocol import Task
from rl.types import Reply, Verdict


class Scorer:
    def __init__(
        self,
        config: Config,
        gpus: Sequence[int] = (),
        gpu_turn: Callable[[], AbstractContextManager[Any]] | None = None,
        section: Section = "tasks",
    ) -> None:
        """Problems come with their replies. Only the tasks of `tasks.factory` are made here: those
        of `section`."""
        self._judge: Any = None  # A Judge, or a RemoteJudge with the same methods.
        if config.tasks.factory is None and config.hosts.scorer_server:
            from rl.scoring.remote.judge import RemoteJudge

            self._judge = RemoteJudge(config)
        elif config.tasks.factory is None:
            from rl.scoring.judge import Judge

            # The function is applied below, to the run's own task.
            self._judge = Judge(
                config.scorer, replace(config.reward, function=None), gpus, gpu_turn
            )
        self._own_tasks = load_tasks(config, section) if config.tasks.factory else {}
        self._settings = config.tasks
        self._reward_function = reward_function(config.reward)
        self.workers = (
            self._judge.workers if self._judge else config.scorer.workers or os.cpu_count() or 1
        )
        """How many calls of `score` are worth having in flight."""

    def unfit(self, problems: Mapping[str, Problem]) -> dict[str, list[str]]:
        """Those that would pay for a wrong kernel, each with the reasons."""
        checked = check_each(self._judge, list(problems.values())) if self._judge else ()
        return {id: reasons for id, (_, reasons) in zip(problems, checked, strict=False) if reasons}

    def compile_ahead(self, problems: Sequence[Problem]) -> None:
        """The baselines of those that are fit. No other is ever timed."""
        if self._judge:
            checked = check_each(self._judge, problems)
            self._judge.compile_ahead([problem for problem, unfit in checked if not unfit])

    def by_id(self, tasks: Mapping[str, Task]) -> Callable[[str, Reply], Verdict]:
        """For stored replies, which name their task."""
        return lambda id, reply: self.score(subject_of(id, tasks[id]), reply)

    def score(self, subject: Subject, reply: Reply) -> Verdict:
        if isinstance(subject, str):
            task = self._own_tasks[subject]
        else:
            task = KernelTask(subject, self._settings, self._judge and self._judge.judge)
        result = task.score(reply)
        source = f'the task "{task.id}"'
        if isinstance(result, Verdict):
            verdict = replace(result, reward=finite(result.reward, source))
        else:
            reward = finite(result, source)
            verdict = Verdict("correct" if reward >= 1 else "incorrect", reward)
        return repaid(self._reward_function, task, reply, verdict)

    def close(self) -> None:
        if self._judge:
            self._judge.close()
