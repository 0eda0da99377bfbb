"""`rl eval` as a job: a Scorer, with a Generator or a folder of kernels."""

from pathlib import Path
from typing import Any

from rl.actors.mesh import together
from rl.actors.scorer import ScorerHandle
from rl.actors.team import start_team
from rl.config.root import Config
from rl.errors import ScorerFault, UsageError
from rl.evaluation.evaluator import Evaluator
from rl.evaluation.rates import summarise, unscored
from rl.preflight import check_machine, check_tasks, choose_placement, prepare
from rl.reporting.best_kernels import module_name
from rl.reporting.progress import Progress
from rl.screening import fit_tasks
from rl.tasks.protocol import level_of
from rl.types import Completion, Episode, Group, Reply, Turn, Verdict


async def evaluate_model(config: Config, logs: Path, progress: Progress) -> dict[str, Any]:
    plan = prepare(config, ("generator", "scorer"), section="eval")
    async with start_team(config, plan.setup, plan.placement, logs) as team:
        tasks, _ = await fit_tasks(plan.prompts, team.scorer, progress)
        await team.generator.serve_as_loaded()
        progress.doing(f"sampling and scoring {len(tasks)} problems")
        return await Evaluator(plan, tasks, team).evaluate()


async def evaluate_kernels(config: Config, folder: Path, progress: Progress) -> dict[str, Any]:
    """A problem without a file counts as failed, or leaving out the hard ones would pay."""
    placement = choose_placement(config, ["scorer"])
    check_machine(placement)
    tasks = check_tasks(config, "eval")
    files = {id: folder / f"{module_name(id)}.py" for id in tasks}
    if not (found := sum(file.is_file() for file in files.values())):
        example = next(iter(files.values())).name
        raise UsageError(
            f"{folder} has no file named after one of the problems, such as {example}."
        )
    if found < len(files):
        progress.warn(
            f"{len(files) - found} of {len(files)} problems have no file, and count as failed."
        )
    async with start_team(config, None, placement, None) as team:
        fit, _ = await fit_tasks(tasks, team.scorer, progress)
        progress.doing(f"scoring {found} kernels")
        groups = await together(_judge_file(team.scorer, id, files[id]) for id in fit)
    return summarise(groups, {id: level_of(task) for id, task in tasks.items()})


async def _judge_file(scorer: ScorerHandle, task: str, file: Path) -> Group:
    reply, verdict = Reply(""), Verdict("no_code", 0.0, details={"compiled": False})
    if file.is_file():
        reply = Reply(file.read_text(encoding="utf-8-sig", errors="replace"))
        try:
            verdict = await scorer.score(task, reply)
        except ScorerFault as fault:
            return Group(task, [unscored(task, 0, str(fault))])
    turn = Turn([], Completion(task, [], [], "stop", 0), reply, verdict)
    return Group(task, [Episode(task, 0, [turn])])
