"""Builds a run's tasks and its reward function from the config."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Literal

from rl.config.root import Config
from rl.config.tasks import TasksConfig
from rl.errors import MissingLevel, UsageError, did_you_mean
from rl.problem import Problem
from rl.tasks.catalog import find_problem, load_problems
from rl.tasks.kernels import KernelTask
from rl.tasks.plugins import check_signature, explain, import_function
from rl.tasks.protocol import Task, level_of
from rl.types import Reply, Verdict

# Before the id of a task that a run is evaluated on, and never trains on.
HELD_OUT = "eval/"
Judging = Callable[[Problem, Reply], Verdict]
Section = Literal["tasks", "eval", "sft"]


def load_tasks(
    config: Config, judge: Judging | None = None, section: Section = "tasks"
) -> dict[str, Task]:
    """`section` is where an error sends the user, if the config is from `for_evaluation` or
    `for_warm_start`."""
    tasks = _load(config, judge, section)
    if config.eval.every:
        held_out = _load(for_evaluation(config), judge, "eval")
        tasks |= {HELD_OUT + id: task for id, task in held_out.items()}
    return tasks


def describe_tasks(settings: TasksConfig, ids: Iterable[str]) -> str:
    """Those that are trained on, and the levels: a file's also filter a flag's sources."""
    count = sum(not id.startswith(HELD_OUT) for id in ids)
    counted = "1 task" if count == 1 else f"{count} tasks"
    if settings.levels and settings.problem is None:
        return f"{counted} (tasks.levels = {list(settings.levels)})"
    return counted


def for_evaluation(config: Config) -> Config:
    """The config whose own tasks and sampling are those of `[eval]`."""
    settings, tasks = config.eval, config.tasks
    if settings.sources:
        tasks = replace(tasks, sources=settings.sources, levels=(), ids=(), problem=None)
    length = settings.max_new_tokens or config.generator.max_new_tokens
    return replace(
        config,
        tasks=replace(tasks, levels=settings.levels or tasks.levels),
        generator=replace(config.generator, max_new_tokens=length),
        rollouts=replace(config.rollouts, turns=settings.turns),
        eval=replace(settings, every=0),
    )


def for_warm_start(config: Config) -> Config:
    """The config whose own tasks are those that `[sft]` takes worked solutions from."""
    tasks = replace(config.tasks, levels=config.sft.levels or config.tasks.levels)
    return replace(config, tasks=tasks, eval=replace(config.eval, every=0))


def _chosen_problems(settings: TasksConfig, levels_key: str) -> list[Problem]:
    try:
        return load_problems(settings.sources, settings.levels, settings.ids)
    except MissingLevel as error:
        raise MissingLevel(
            f"{error} The config asks for {list(settings.levels)} in {levels_key}. "
            f"Change that, or unset it, as with --{levels_key} None."
        ) from None


def _load(config: Config, judge: Judging | None, section: Section) -> dict[str, Task]:
    settings = config.tasks
    levels_key = f"{section if getattr(config, section).levels else 'tasks'}.levels"
    if settings.factory is None:
        if settings.problem is None:
            problems = _chosen_problems(settings, levels_key)
        else:
            problems = [find_problem(settings.problem)]
        return {problem.id: KernelTask(problem, settings, judge) for problem in problems}
    factory = import_function("tasks.factory", settings.factory, ("config",))
    try:
        tasks = list(factory(config))
    except UsageError:
        raise
    except (Exception, SystemExit) as error:  # The user's function may raise anything.
        raise UsageError(f"tasks.factory failed: {explain(error)}") from None
    if not tasks:
        raise UsageError("tasks.factory returned no tasks.")
    for task in tasks:
        if not isinstance(task, Task) or not isinstance(task.id, str):
            raise UsageError(
                f"tasks.factory returned a {type(task).__name__}, "
                "but a task has a string `id`, `prompt()` and `score(reply)`."
            )
    check_signature("a task's score", tasks[0].score, ("reply",))
    [(commonest, count)] = Counter(task.id for task in tasks).most_common(1)
    if count > 1:
        raise UsageError(f'tasks.factory returned {count} tasks with the id "{commonest}".')
    return _filtered({task.id: task for task in tasks}, settings, levels_key)


def _filtered(tasks: dict[str, Task], settings: TasksConfig, levels_key: str) -> dict[str, Task]:
    for id in settings.ids:
        if id not in tasks:
            raise UsageError(f'tasks.ids: the factory has no task "{id}".{did_you_mean(id, tasks)}')
    kept = {id: tasks[id] for id in settings.ids or tasks}
    if settings.levels:
        kept = {id: task for id, task in kept.items() if level_of(task) in settings.levels}
    if not kept:
        raise UsageError(
            f"{levels_key} = {list(settings.levels)} leaves none of the factory's tasks."
        )
    return kept


def load_reward_function(config: Config) -> Callable[[Task, Reply, Verdict], Any] | None:
    if config.reward.function is None:
        return None
    return import_function("reward.function", config.reward.function, ("task", "reply", "verdict"))
