"""The RL loop."""

from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Any

from rl.actors.group import ActorGroup
from rl.controller.evaluator import Evaluator
from rl.controller.preflight import Plan
from rl.controller.rollouts import Rollouts
from rl.controller.run import Run
from rl.controller.saving import Saver
from rl.controller.screening import InputWatch, fit_tasks
from rl.errors import TrainerLost
from rl.loss.batching import build_batch
from rl.loss.registry import build_loss
from rl.run_folder.folder import RunFolder
from rl.run_folder.progress import Progress


async def train(
    plan: Plan,
    roles: ActorGroup,
    folder: RunFolder,
    progress: Progress,
    log: Callable[[dict[str, Any]], None],
) -> None:
    """The actor group replaces the other roles unseen. A lost Trainer sends the run to its
    checkpoint."""
    earlier, watch = folder.checkpoints.tasks(), InputWatch(plan, roles.scorer)
    tasks, held_out = await fit_tasks(plan.prompts, roles.scorer, progress, earlier)
    evaluator = Evaluator(plan, held_out, roles)
    while True:
        try:
            return await _resume_and_train(
                plan, tasks, evaluator, watch, roles, folder, progress, log
            )
        except TrainerLost as loss:
            progress.doing("starting the trainer again")
            await roles.replace_trainer(loss)
            watch.check_model()


async def _resume_and_train(
    plan: Plan,
    tasks: Sequence[str],
    evaluator: Evaluator,
    watch: InputWatch,
    roles: ActorGroup,
    folder: RunFolder,
    progress: Progress,
    log: Callable[[dict[str, Any]], None],
) -> None:
    rollouts = Rollouts(
        plan, tasks, roles.generator, roles.scorer, lambda now: run.clock.enter(now)
    )
    run: Run = Run(plan, tasks, rollouts, watch, folder, progress, log)
    saver = Saver(plan.config, run, roles.trainer, folder, progress)
    loss = build_loss(plan.config)
    await roles.sync.publish(await saver.resume())
    await run.evaluate_if_due(evaluator, roles.generator)

    async with saver.saving_on_exit(), aclosing(rollouts):
        for step in run.steps():
            groups = await rollouts.next_batch(step, run.total_steps)
            watch.check()
            run.clock.enter("reference")
            batch = await roles.reference.annotate(
                build_batch(rollouts.worth_training(groups), loss)
            )
            run.clock.enter("train")
            stats = await saver.see_through(roles.trainer.step(batch, run.learning_rate(step)))
            try:
                await roles.sync.publish(stats.policy_version, run.clock.enter)
            finally:  # The update is made, so the step can be saved even if the run ends here.
                run.record(step, groups, stats, batch)
            roles.finished_step(step)
            run.check_skipped_updates()
            await run.evaluate_if_due(evaluator, roles.generator)
            await saver.save_if_due()

    progress.doing("saving the model")
    await roles.trainer.save_model(folder.model)
