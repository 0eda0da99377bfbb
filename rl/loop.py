"""The RL loop."""

from rl.actors.scorer import ScorerHandle
from rl.actors.team import Team
from rl.errors import ProblemError
from rl.loss.batching import build_batch
from rl.loss.registry import build_loss
from rl.preflight import Plan
from rl.reporting.progress import Progress
from rl.reporting.run_folder import RunFolder
from rl.rollouts import Rollouts
from rl.run import Run


async def train(plan: Plan, team: Team, folder: RunFolder, progress: Progress) -> None:
    tasks = await fit_tasks(plan, team.scorer, progress)
    run = Run(plan.config, len(tasks), folder, progress)
    rollouts = Rollouts(plan, tasks, team.generator, team.scorer, run.clock.enter)
    loss = build_loss(plan.config)
    await team.sync.publish(await run.resume(team.trainer, rollouts))

    for step in run.steps():
        groups = await rollouts.next_batch(step)
        run.clock.enter("reference")
        batch = await team.reference.annotate(build_batch(groups, loss))
        run.clock.enter("train")
        stats = await team.trainer.step(batch, run.learning_rate(step))
        run.clock.enter("sync")
        await team.sync.publish(stats.policy_version)
        run.record(step, groups, stats)
        await run.checkpoint_if_due(team.trainer, rollouts)

    progress.doing("saving the model")
    await team.trainer.save_model(folder.model)


async def fit_tasks(plan: Plan, scorer: ScorerHandle, progress: Progress) -> list[str]:
    progress.doing(f"checking {len(plan.prompts)} tasks")
    unfit = await scorer.unfit_tasks()
    for id, reasons in unfit.items():
        progress.warn(f"skipping {id}, which is unfit to train on: {'; '.join(reasons)}")
    if len(unfit) == len(plan.prompts):
        raise ProblemError("every problem is unfit to train on.")
    return [id for id in plan.prompts if id not in unfit]
