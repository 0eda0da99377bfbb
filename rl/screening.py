"""Leaves out the problems that would pay for a wrong kernel, and names them."""

from collections.abc import Collection

from rl.actors.scorer import ScorerHandle
from rl.errors import ProblemError, RunError
from rl.reporting.progress import Progress
from rl.tasks.loading import HELD_OUT


async def fit_tasks(
    ids: Collection[str],
    scorer: ScorerHandle,
    progress: Progress,
    earlier: Collection[str] | None = None,
) -> tuple[list[str], list[str]]:
    """The job's own tasks, and those that it is evaluated on. A run that resumes keeps to the
    `earlier` choice of its own, as a check may fail for a passing reason."""
    progress.doing(f"checking {len(ids)} tasks")
    unfit = await scorer.unfit_tasks()
    for id, reasons in unfit.items():
        progress.warn(f"skipping {id}, which is unfit: {'; '.join(reasons)}")
    own = [id for id in ids if id not in unfit and not id.startswith(HELD_OUT)]
    if earlier is not None:
        if lost := [id for id in earlier if id in unfit]:
            raise RunError(
                f"the run cannot resume while {', '.join(lost[:5])} is unfit, as it has trained "
                "on that. If the cause may pass, run the same command again."
            )
        own = [id for id in ids if id in earlier]
    if not own:
        raise ProblemError("every problem is unfit.")
    held_out = [id for id in ids if id.startswith(HELD_OUT)]
    if held_out and all(id in unfit for id in held_out):
        raise ProblemError("every problem of [eval] is unfit.")
    return own, [id for id in held_out if id not in unfit]
