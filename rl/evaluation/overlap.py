"""Which of the problems that a model is measured on it has been trained on, in any stage."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rl.config.root import Config
from rl.errors import UsageError
from rl.paths import user_path
from rl.problem import Problem
from rl.run_folder.inputs import Inputs
from rl.run_folder.lessons import texts_in
from rl.run_folder.warm_start import lessons_behind
from rl.tasks.catalog import load_problems
from rl.tasks.chats import Lesson, read_chats
from rl.tasks.fragments import marks_of_parts
from rl.tasks.kernels import KernelTask
from rl.tasks.likeness import by_mark, excerpted, quoted, taught_in_parts, twins
from rl.tasks.loading import HELD_OUT, load_tasks
from rl.tasks.protocol import Task
from rl.tasks.timed_kernels import timed_kernels


def trained_on(
    measured: Mapping[str, Task],
    model: str,
    tasks: Mapping[str, Task],
    lessons: Sequence[Lesson] = (),
    parts: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """For each such problem, its like: in `tasks`, in `lessons` or in the past of `model`.
    With the `parts` that `marks_of_parts` gives, the like of one of its fragments counts too."""
    if not measured:
        return {}
    known: dict[str, str] = {}
    lessons = list(lessons)
    for folder, inputs in _ancestors(user_path(model)):
        lessons += [each for file in lessons_behind(str(folder)) for each in read_chats(file)]
        if inputs:
            known |= {mark: f'"{id}" of {folder}' for mark, id in inputs.trained.items()}
    found = excerpted(measured, known)
    known |= {mark: f'"{lesson.origin}"' for lesson in lessons for mark in lesson.marks}
    known |= {mark: f'"{id}"' for mark, id in by_mark(tasks).items()}
    texts = [(f'"{origin}"', text) for origin, text in texts_in(lessons)]
    for id, task in measured.items():
        shown = timed_kernels(task.problem, task.settings) if isinstance(task, KernelTask) else []
        if any(kernel.problem == task.id for kernel in shown):
            found[id] = "a kernel of tasks.timed_kernels"
    found = taught_in_parts(parts or {}, known, texts) | found
    return found | quoted(measured, texts) | twins(measured, known)


def sides(tasks: Mapping[str, Task]) -> tuple[dict[str, Task], dict[str, Task]]:
    """Of a run's tasks, those that it is measured on and those that it trains on."""
    measured = {id.removeprefix(HELD_OUT): tasks[id] for id in tasks if id.startswith(HELD_OUT)}
    return measured, {id: task for id, task in tasks.items() if not id.startswith(HELD_OUT)}


def check_held_out(config: Config, tasks: Mapping[str, Task], *, begun: bool) -> str | None:
    """What to say of a run's evaluation. One that has `begun` may go on as it did."""
    measured, training = sides(tasks)
    seen = trained_on(measured, config.model.name, training)
    if config.eval.holds_out and not begun:
        _refuse_overlap(config, seen)
    if not begun:
        _require_benchmark_unseen(config, training, ())
    if seen:
        return (
            f"The evaluation is NOT held out: the run trains on {len(seen)} of its "
            f"{len(measured)} tasks. To hold some out, set eval.share, eval.ids or eval.sources."
        )
    return f"Evaluating on {len(measured)} held out." if measured else None


def require_unseen(config: Config, tasks: Mapping[str, Task], lessons: Sequence[Lesson]) -> None:
    """No problem that is measured may be like one of the `tasks`, or be in the `lessons`."""
    if config.eval.holds_out:
        measured = load_tasks(config, "eval")
        _refuse_overlap(config, trained_on(measured, config.model.name, tasks, lessons))
    _require_benchmark_unseen(config, tasks, lessons)


def benchmark_seen(
    config: Config,
    problems: Sequence[Problem],
    tasks: Mapping[str, Task],
    lessons: Sequence[Lesson] = (),
) -> dict[str, str]:
    """As `trained_on`, for problems that a table asks for by fragments too."""
    model = config.model.name
    past = (
        inputs or lessons_behind(str(folder)) for folder, inputs in _ancestors(user_path(model))
    )
    if not (tasks or lessons or any(past)):  # Cutting takes time.
        return {}
    benchmark = {each.id: KernelTask(each, config.tasks) for each in problems}
    return trained_on(benchmark, model, tasks, lessons, marks_of_parts(problems, config.table))


def _require_benchmark_unseen(
    config: Config, tasks: Mapping[str, Task], lessons: Sequence[Lesson]
) -> None:
    """All of it, whichever part is measured now."""
    problems = load_problems(config.table.sources) if config.table.sources else []
    if seen := benchmark_seen(config, problems, tasks, lessons):
        raise UsageError(f"{_not_held_out('table.sources', seen)} Take them out of training.")


def _not_held_out(key: str, seen: Mapping[str, str]) -> str:
    (id, like), more = next(iter(seen.items())), len(seen) - 1
    others = f", and {more} more have their like there" if more else ""
    return f'{key} is not held out: its "{id}" is like {like} in training{others}.'


def _refuse_overlap(config: Config, seen: Mapping[str, str]) -> None:
    """`seen` is from `trained_on`."""
    settings = config.eval
    if not seen:
        return
    key = "eval.sources" if settings.sources else "eval.ids" if settings.ids else "eval.share"
    remedy = "Take them out of one side."
    if settings.sources:
        remedy += " Without eval.sources, eval.ids or eval.share holds out a part of [tasks]."
    raise UsageError(f"{_not_held_out(key, seen)} {remedy}")


def _ancestors(model: Path) -> Iterator[tuple[Path, Inputs | None]]:
    """The model, the one that it was trained from, and so on, as far as their folders tell."""
    met = set()
    while model.is_dir() and (model := model.resolve()) not in met:
        met.add(model)
        in_its_run = model.name.partition("-")[0] == "model"
        inputs = Inputs.read(model) or (Inputs.read(model.parent) if in_its_run else None)
        yield model, inputs
        if not (inputs and inputs.base):
            return
        model = Path(inputs.base)
