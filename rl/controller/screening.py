"""Keeps a job to sound problems: none that would pay for a wrong kernel, or has been edited."""

from collections.abc import Collection, Mapping

from rl.actors.scorer import ScorerHandle
from rl.config.root import Config
from rl.errors import ProblemError, RunError, UsageError
from rl.run_folder.inputs import (
    FACTORY,
    REWARD,
    Inputs,
    code_digests,
    model_changes,
    model_digests,
)
from rl.run_folder.progress import Progress
from rl.tasks.kernels import KernelTask
from rl.tasks.loading import HELD_OUT
from rl.tasks.protocol import Task, prompt_digest


async def fit_tasks(
    tasks: Mapping[str, Task],
    scorer: ScorerHandle,
    progress: Progress,
    earlier: Collection[str] | None = None,
) -> tuple[list[str], list[str]]:
    """The job's own tasks, and those that it is evaluated on. A run that resumes keeps to the
    `earlier` choice of its own, as a check may fail for a passing reason."""
    progress.doing(f"checking {len(tasks)} tasks")
    problems = {id: task.problem for id, task in tasks.items() if isinstance(task, KernelTask)}
    if len(problems) < len(tasks):
        await _require_same_prompts({id: tasks[id] for id in tasks if id not in problems}, scorer)
    unfit = await scorer.unfit(problems)
    for id, reasons in unfit.items():
        progress.warn(f"skipping {id}, which is unfit: {'; '.join(reasons)}")
    own = [id for id in tasks if id not in unfit and not id.startswith(HELD_OUT)]
    if earlier is not None:
        if lost := [id for id in earlier if id in unfit]:
            raise RunError(
                f"the run cannot resume while {', '.join(lost[:5])} is unfit, as it has trained "
                "on that. If the cause may pass, run the same command again."
            )
        own = [id for id in tasks if id in earlier]
    if not own:
        raise ProblemError("every problem is unfit.")
    held_out = [id for id in tasks if id.startswith(HELD_OUT)]
    if held_out and all(id in unfit for id in held_out):
        raise ProblemError("every problem of [eval] is unfit.")
    return own, [id for id in held_out if id not in unfit]


async def _require_same_prompts(tasks: Mapping[str, Task], scorer: ScorerHandle) -> None:
    theirs = await scorer.prompts()
    for id, task in tasks.items():
        if theirs.get(id) != prompt_digest(task):
            raise UsageError(
                f'tasks.factory gave the Scorer another "{id}" than the controller, so replies '
                "would be scored against the wrong task. Seed it, as with "
                "random.Random(config.run.seed)."
            )


class InputWatch:
    """A role that is started again reads plug-ins or weights that may have been edited since."""

    def __init__(self, config: Config, inputs: Inputs, scorer: ScorerHandle) -> None:
        self._config, self._then, self._scorer, self._checked = config, inputs, scorer, scorer.mesh

    def check(self) -> None:
        """Before the verdicts so far are used."""
        if self._scorer.mesh is not self._checked:
            self._checked = self._scorer.mesh
            _stop_for(self._code_changes(FACTORY, REWARD), "scorer")

    def check_trainer(self) -> None:
        now = model_digests(self._config.model.name)
        code = self._code_changes(*self._config.loss.plugins)
        _stop_for(model_changes(self._then.model, now) + code, "trainer")

    def _code_changes(self, *keys: str) -> list[str]:
        now = code_digests(self._config)
        return self._then.code_changes({key: now[key] for key in keys if key in now})


def _stop_for(changes: list[str], role: str) -> None:
    if changes:
        raise RunError(
            f"the run's {role} was started again after a change in {' and in '.join(changes)}. "
            "Undo that, and the same command resumes."
        )
