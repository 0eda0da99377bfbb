"""The RL loop."""

from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Any

from rl.actors.team import Team
from rl.errors import TrainerLost
from rl.evaluation.evaluator import Evaluator
from rl.loss.batching import build_batch
from rl.loss.registry import build_loss
from rl.preflight import Plan
from rl.reporting.progress import Progress
from rl.reporting.run_folder import RunFolder
from rl.rollouts import Rollouts
from rl.run import Run
from rl.saving import Saver
from rl.screening import InputWatch, fit_tasks


async def train(
    plan: Plan,
    team: Team,
    folder: RunFolder,
    progress: Progress,
    log: Callable[[dict[str, Any]], None],
) -> None:
    """The team replaces the other roles unseen. A lost Trainer sends the run to its checkpoint."""
    earlier, watch = folder.checkpoints.tasks(), InputWatch(plan, team.scorer)
    tasks, held_out = await fit_tasks(plan.prompts, team.scorer, progress, earlier)
    evaluator = Evaluator(plan, held_out, team)
    while True:
        try:
            return await _resume_and_train(
                plan, tasks, evaluator, watch, team, folder, progress, log
            )
        except TrainerLost as loss:
            progress.doing("starting the trainer again")
            await team.replace_trainer(loss)
            watch.check_model()


async def _resume_and_train(
    plan: Plan,
    tasks: Sequence[str],
    evaluator: Evaluator,
    watch: InputWatch,
    team: Team,
    folder: RunFolder,
    progress: Progress,
    log: Callable[[dict[str, Any]], None],
) -> None:
    rollouts = Rollouts(plan, tasks, team.generator, team.scorer, lambda now: run.clock.enter(now))
    run: Run = Run(plan, tasks, rollouts, watch, folder, progress, log)
    saver = Saver(plan.config, run, team.trainer, folder, progress)
    loss = build_loss(plan.config)
    await team.sync.publish(await saver.resume())
    await run.evaluate_if_due(evaluator, team.generator)

    async with saver.saving_on_exit(), aclosing(rollouts):
        for step in run.steps():
            groups = await rollouts.next_batch(step, run.total_steps)
            watch.check()
            run.clock.enter("reference")
            batch = await team.reference.annotate(
                build_batch(rollouts.worth_training(groups), loss)
            )
            run.clock.enter("train")
            stats = await saver.see_through(team.trainer.step(batch, run.learning_rate(step)))
            try:
                await team.sync.publish(stats.policy_version, run.clock.enter)
            finally:  # The update is made, so the step can be saved even if the run ends here.
                run.record(step, groups, stats, batch)
            team.finished_step(step)
            run.check_skipped_updates()
            await run.evaluate_if_due(evaluator, team.generator)
            await saver.save_if_due()

    progress.doing("saving the model")
    await team.trainer.save_model(folder.model)
