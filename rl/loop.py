"""The RL loop."""

from collections.abc import Callable
from typing import Any

from rl.actors.team import Team
from rl.evaluation.evaluator import Evaluator
from rl.loss.batching import build_batch
from rl.loss.registry import build_loss
from rl.preflight import Plan
from rl.reporting.progress import Progress
from rl.reporting.run_folder import RunFolder
from rl.rollouts import Rollouts
from rl.run import Run
from rl.screening import fit_tasks


async def train(
    plan: Plan,
    team: Team,
    folder: RunFolder,
    progress: Progress,
    log: Callable[[dict[str, Any]], None],
) -> None:
    tasks, held_out = await fit_tasks(plan.prompts, team.scorer, progress)
    run = Run(plan, tasks, folder, progress, log)
    rollouts = Rollouts(plan, tasks, team.generator, team.scorer, run.clock.enter)
    evaluator = Evaluator(plan, held_out, team)
    loss = build_loss(plan.config)
    version = await run.resume(team.trainer, rollouts)
    await team.sync.publish(version)
    if version == 0:
        await run.evaluate_if_due(evaluator)

    try:
        for step in run.steps():
            groups = await rollouts.next_batch(step, run.total_steps)
            run.clock.enter("reference")
            batch = await team.reference.annotate(
                build_batch(rollouts.worth_training(groups), loss)
            )
            run.clock.enter("train")
            stats = await team.trainer.step(batch, run.learning_rate(step))
            run.clock.enter("sync")
            await team.sync.publish(stats.policy_version)
            run.record(step, groups, stats, rollouts.metrics())
            await run.evaluate_if_due(evaluator)
            await run.checkpoint_if_due(team.trainer, rollouts)
    finally:
        await rollouts.close()

    progress.doing("saving the model")
    await team.trainer.save_model(folder.model)
