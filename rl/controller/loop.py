"""The RL loop."""

from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Any

from rl.actors.group import ActorGroup
from rl.config.root import Config
from rl.controller.early_reference import EarlyReference
from rl.controller.episodes import EpisodePlayer
from rl.controller.evaluator import Evaluator
from rl.controller.intake import Intake, Maker
from rl.controller.preflight import Plan
from rl.controller.rollouts import Rollouts
from rl.controller.run import Run
from rl.controller.sampling import Sampling
from rl.controller.saving import Saver
from rl.controller.screening import InputWatch, fit_tasks
from rl.errors import TrainerLost
from rl.evaluation.overlap import sides, trained_on
from rl.loss.batching import build_batch
from rl.loss.policy_loss import PolicyLoss
from rl.run_folder.folder import RunFolder
from rl.run_folder.progress import Progress
from rl.tasks.loading import HELD_OUT
from rl.training.objective import build_credit, build_loss


async def train(
    config: Config,
    plan: Plan,
    roles: ActorGroup,
    folder: RunFolder,
    progress: Progress,
    log: Callable[[dict[str, Any]], None],
    maker: Maker | None = None,
) -> None:
    """The actor group replaces the other roles unseen. A lost Trainer sends the run to its
    checkpoint."""
    watch = InputWatch(config, folder.inputs, roles.scorer)
    own, held_out = await fit_tasks(plan.tasks, roles.scorer, progress, folder.checkpoints.tasks())
    tasks = {id: plan.tasks[id] for id in own}
    player = EpisodePlayer.of(plan, roles, Sampling.of_training(config))
    evaluator = _evaluator(config, plan, roles, held_out)
    while True:
        reference, credit = EarlyReference(roles.reference), build_credit(config)
        rollouts = Rollouts(
            player, tasks, credit, config.rollouts, config.run.prompts_per_step, reference.begin
        )
        intake = Intake(
            maker, config.tasks, plan, rollouts, roles.scorer, folder.path, progress.warn
        )
        run = Run(
            config.run,
            config.trainer,
            plan,
            rollouts,
            intake,
            watch,
            folder,
            progress,
            log,
            evaluate_every=config.eval.every,
            flat_steps=config.logging.warn_after_flat_steps,
        )
        saver = Saver(
            config.checkpoint, config.run.stop_timeout, run, roles.trainer, folder, progress
        )
        try:
            await _resume_and_train(
                run, rollouts, reference, intake, build_loss(config), evaluator, watch, saver, roles
            )
            progress.doing("saving the model")
            return await roles.trainer.save_model(folder.model)
        except TrainerLost as loss:
            progress.doing("starting the trainer again")
            await roles.replace_trainer(loss)
            watch.check_trainer()


async def _resume_and_train(
    run: Run,
    rollouts: Rollouts,
    reference: EarlyReference,
    intake: Intake,
    loss: PolicyLoss,
    evaluator: Evaluator,
    watch: InputWatch,
    saver: Saver,
    roles: ActorGroup,
) -> None:
    await roles.sync.publish(await saver.resume())
    await run.evaluate_if_due(evaluator, roles.generator)

    async with saver.saving_on_exit(), aclosing(reference), aclosing(rollouts):
        for step in run.steps():
            groups = await rollouts.next_batch(step, run.total_steps, run.clock.enter)
            await intake.admit(step, groups)
            watch.check()
            run.clock.enter("reference")
            batch = await reference.annotate(build_batch(rollouts.worth_training(groups), loss))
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


def _evaluator(config: Config, plan: Plan, roles: ActorGroup, fit: Sequence[str]) -> Evaluator:
    measured, training = sides(plan.tasks)
    return Evaluator(
        EpisodePlayer.of(plan, roles, Sampling.of_evaluation(config)),
        {HELD_OUT + id: task for id, task in measured.items()},
        fit,
        config.scorer,
        trained_on(measured, config.model.name, training),
    )
