"""Builds a run's tasks and its reward function from the config."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeGuard

from rl.config.root import Config
from rl.config.scoring import RewardConfig
from rl.config.tasks import TasksConfig
from rl.errors import MissingLevel, UsageError, did_you_mean
from rl.problem import Problem
from rl.seeds import derive_seed
from rl.tasks.catalog import find_problem, load_problems
from rl.tasks.families import GROUPS, group_of
from rl.tasks.flat import flat_mark
from rl.tasks.fragments import marks_of_parts
from rl.tasks.generated.suite import flat_form
from rl.tasks.kernels import KernelTask
from rl.tasks.likeness import by_mark, marks, quotation, twins
from rl.tasks.model_code import model_gist
from rl.tasks.plugins import check_signature, explain, import_function
from rl.tasks.protocol import Task, level_of
from rl.types import Reply, Verdict

# Before the id of a task that a run is evaluated on.
HELD_OUT = "eval/"
# The part of the config that chooses a job's tasks.
Section = Literal["tasks", "eval", "sft"]


def load_tasks(config: Config, section: Section = "tasks") -> dict[str, Task]:
    """Those of a run, with what it is evaluated on; of `rl eval`; or those that a warm start takes
    worked solutions from."""
    if section == "eval":
        return _evened(_load(_as_evaluated(config), section), config.tasks)
    if section == "sft":
        return training_tasks(config, section)
    tasks = training_tasks(config)
    held_out = load_tasks(config, "eval") if config.eval.every else {}
    return tasks | {HELD_OUT + id: task for id, task in held_out.items()}


def training_tasks(config: Config, section: Section = "tasks") -> dict[str, Task]:
    chosen = replace(config.tasks, levels=getattr(config, section).levels or config.tasks.levels)
    if section == "sft" and config.sft.sources:
        chosen = replace(chosen, sources=config.sft.sources, ids=(), problem=None)
    tasks, settings = _load(replace(config, tasks=chosen), section), config.eval
    if settings.holds_out and not settings.sources and config.tasks.problem is None:
        alike = twins(tasks, by_mark(_set_aside(config)))
        if not (tasks := {id: task for id, task in tasks.items() if id not in alike}):
            key = "eval.share" if settings.share else "eval.ids"
            raise UsageError(
                f"{key} leaves nothing to train on: each task is held out, or is like one that is."
            )
    tasks = _in_groups(tasks, config.tasks, GROUPS[: 1 if section == "sft" else 2])
    tasks = tasks if section == "sft" else _evened(tasks, config.tasks)
    return _without_measured_fragments(tasks, config)


def measured_problems(config: Config) -> list[Problem]:
    """The whole benchmark, and the problems of `eval.sources` that are not flat."""
    problems = load_problems(config.table.sources) if config.table.sources else []
    tasks = load_tasks(config, "eval").values() if config.eval.sources else ()
    problems += [x.problem for x in tasks if isinstance(x, KernelTask) and not _is_flat(x)]
    return problems


def _is_flat(task: Task) -> TypeGuard[KernelTask]:
    return isinstance(task, KernelTask) and flat_mark(flat_form(task.problem)) is not None


def _without_measured_fragments(tasks: dict[str, Task], config: Config) -> dict[str, Task]:
    """Models share fragments, and the generator draws them by chance, so no user could tell."""
    if not (config.table.sources or config.eval.sources):
        return tasks
    if not (flat := {id: task for id, task in tasks.items() if _is_flat(task)}):
        return tasks
    measured = load_tasks(config, "eval") if config.eval.sources else {}
    # Only a lesson's text is kept, and there the same steps on other inputs would count as a leak.
    quotations = {quotation(x) for x in measured.values() if isinstance(x, KernelTask)}
    alike = {id for id, task in flat.items() if quotation(task) in quotations}
    problems = measured_problems(config)
    alike.update(twins(flat, marks_of_parts(problems, config.table) | by_mark(measured)))
    if modules := {id: x.problem for id, x in flat.items() if not flat_mark(x.problem.source)}:
        taken = {model_gist(each.source, "class") for each in problems}
        alike.update(id for id, x in modules.items() if model_gist(x.source, "class") in taken)
    if len(alike) == len(tasks):
        raise UsageError(
            "nothing is left to train on: each task is like a part of what is measured."
        )
    return {id: task for id, task in tasks.items() if id not in alike}


def _in_groups(
    tasks: dict[str, Task], settings: TasksConfig, groups: Sequence[str]
) -> dict[str, Task]:
    kept = {id: task for id, task in tasks.items() if _group(task, settings) in groups}
    if not kept:
        keys = " and ".join(f"tasks.{key}" for key in GROUPS if key not in groups)
        raise UsageError(f"every task uses a family of {keys}, which leaves nothing to train on.")
    return kept


def _evened(tasks: dict[str, Task], settings: TasksConfig) -> dict[str, Task]:
    """After a warm start, most groups of replies to taught problems are all right, and teach
    nothing."""
    if not settings.even_groups:
        return tasks
    groups = {id: _group(task, settings) for id, task in tasks.items()}
    if not (count := [*groups.values()].count("untaught")):
        raise UsageError("tasks.even_groups needs problems with a family of tasks.untaught.")
    # Not the first, which are of the lowest levels.
    surplus = set(sorted((id for id in tasks if groups[id] == "taught"), key=derive_seed)[count:])
    return {id: task for id, task in tasks.items() if id not in surplus}


def _group(task: Task, settings: TasksConfig) -> str:
    return group_of([task.problem], settings) if isinstance(task, KernelTask) else GROUPS[0]


def describe_tasks(settings: TasksConfig, ids: Iterable[str]) -> str:
    """Those that are trained on, and the levels: a file's also filter a flag's sources."""
    count = sum(not id.startswith(HELD_OUT) for id in ids)
    counted = "1 task" if count == 1 else f"{count} tasks"
    if settings.levels and settings.problem is None:
        return f"{counted} (tasks.levels = {list(settings.levels)})"
    return counted


def _as_evaluated(config: Config) -> Config:
    """A factory reads its sources and its limits from the config, so those of `[eval]` go there."""
    settings, tasks = config.eval, config.tasks
    if settings.share:
        tasks = replace(tasks, ids=tuple(_set_aside(config)))
    elif settings.holds_out:
        sources = settings.sources or tasks.sources
        tasks = replace(tasks, sources=sources, levels=(), ids=settings.ids, problem=None)
    length = settings.max_new_tokens or config.generator.max_new_tokens
    return replace(
        config,
        tasks=replace(tasks, levels=settings.levels or tasks.levels),
        generator=replace(config.generator, max_new_tokens=length),
        rollouts=replace(config.rollouts, turns=settings.turns),
        eval=replace(settings, every=0, ids=(), share=0.0),
    )


def _set_aside(config: Config) -> dict[str, Task]:
    """What `eval.ids` or `eval.share` takes from `tasks.sources`. Neither a seed nor a choice of
    levels has a say, so that a warm start, a run and a later `rl eval` all agree."""
    settings = replace(config.tasks, levels=(), ids=config.eval.ids or config.tasks.ids)
    tasks = _load(replace(config, tasks=settings), "tasks")
    if not config.eval.share:
        return tasks
    levels: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for id, task in tasks.items():
        levels[level_of(task)][marks(task)[-1]].append(id)
    held: set[str] = set()
    for kinds in levels.values():
        count = min(math.ceil(round(config.eval.share * len(kinds), 6)), len(kinds) - 1)
        held.update(id for kind in sorted(kinds, key=derive_seed)[:count] for id in kinds[kind])
    if not held:
        raise UsageError("eval.share needs a level with two or more unlike tasks, and finds none.")
    return {id: task for id, task in tasks.items() if id in held}


def _chosen_problems(settings: TasksConfig, levels_key: str) -> list[Problem]:
    try:
        return load_problems(settings.sources, settings.levels, settings.ids)
    except MissingLevel as error:
        raise MissingLevel(
            f"{error} The config asks for {list(settings.levels)} in {levels_key}. "
            f"Change that, or unset it, as with --{levels_key} None."
        ) from None


def _load(config: Config, section: Section) -> dict[str, Task]:
    """`section` is where an error sends the user."""
    settings = config.tasks
    levels_key = f"{section if getattr(config, section).levels else 'tasks'}.levels"
    if settings.factory is None:
        if settings.problem is None:
            problems = _chosen_problems(settings, levels_key)
        else:
            problems = [find_problem(settings.problem)]
        return {problem.id: KernelTask(problem, settings) for problem in problems}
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
    kept = {} if settings.ids else tasks
    for id in settings.ids:
        matches = [id] if id in tasks else [each for each in tasks if fnmatchcase(each, id)]
        kept |= {each: tasks[each] for each in matches}
        if not matches:
            raise UsageError(f'tasks.factory has no task "{id}".{did_you_mean(id, tasks)}')
    if settings.levels:
        kept = {id: task for id, task in kept.items() if level_of(task) in settings.levels}
    if not kept:
        raise UsageError(
            f"{levels_key} = {list(settings.levels)} leaves none of the factory's tasks."
        )
    return kept


def reward_function(settings: RewardConfig) -> Callable[[Task, Reply, Verdict], Any] | None:
    if settings.function is None:
        return None
    return import_function("reward.function", settings.function, ("task", "reply", "verdict"))
