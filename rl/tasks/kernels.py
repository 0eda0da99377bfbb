"""The main task: write a kernel for a problem."""

from collections.abc import Callable
from dataclasses import dataclass

from rl.config.tasks import TasksConfig
from rl.problem import Problem
from rl.tasks.flat import flat_mark
from rl.tasks.generated.suite import structure_of
from rl.tasks.prompts import kernel_prompt
from rl.tasks.protocol import Task
from rl.types import Message, Reply, Verdict

# What the Scorer is sent with a reply. A user's own task may not pickle, so it goes by its id.
Subject = Problem | str


@dataclass(frozen=True)
class KernelTask:
    problem: Problem
    settings: TasksConfig
    judge: Callable[[Problem, Reply], Verdict] | None = None
    """Only the Scorer's copy of a task has one."""

    @property
    def id(self) -> str:
        return self.problem.id

    @property
    def level(self) -> int:
        return self.problem.level

    @property
    def family(self) -> str:
        return structure_of(self.problem) or flat_mark(self.problem.source) or self.id

    def prompt(self) -> list[Message]:
        return kernel_prompt(self.problem, self.settings)

    def score(self, reply: Reply) -> Verdict:
        if self.judge is None:
            raise TypeError(f"{self.id} was loaded for its prompt alone, without a judge")
        return self.judge(self.problem, reply)


def subject_of(id: str, task: Task) -> Subject:
    return task.problem if isinstance(task, KernelTask) else id


def id_of(subject: Subject) -> str:
    return subject.id if isinstance(subject, Problem) else subject
