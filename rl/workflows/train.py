"""A training job from its config: check it, start the actors, run the loop."""

from collections.abc import Mapping
from contextlib import closing

from rl.actors.group import ACTORS, start_actor_group
from rl.config.root import Config
from rl.config.schema import to_tables
from rl.controller.intake import Maker
from rl.controller.loop import train
from rl.controller.preflight import Plan, prepare
from rl.errors import RunError
from rl.evaluation.overlap import check_held_out
from rl.interrupts import run_interruptibly
from rl.report.ending import OwnReport
from rl.run_folder.folder import RunFolder
from rl.run_folder.inputs import hand_down
from rl.run_folder.loggers.loggers import Loggers
from rl.run_folder.progress import Progress
from rl.run_folder.warm_start import lessons_behind
from rl.runtime.cluster.transport import start_monarch
from rl.runtime.placement import Role
from rl.runtime.process import RoleActor
from rl.tasks.loading import describe_tasks


def run_job(
    config: Config, actors: Mapping[Role, type[RoleActor]] = ACTORS, maker: Maker | None = None
) -> None:
    folder, progress = RunFolder(config), Progress()
    folder.check()
    config = folder.config
    report = OwnReport(folder.path, progress, lessons_behind(config.model.name))
    if folder.finished:
        hand_down(folder.path, folder.model)
        report.write_if_missing()
        progress.say(f"This run has finished already. Its model is in {folder.model}.")
        return
    with progress.live(), folder.opened.watching(config):
        progress.doing("checking the config and fetching the model")
        plan = prepare(config, earlier=folder.earlier_inputs())
        note = check_held_out(config, plan.tasks, begun=folder.has_results)
        progress.doing("recording what the run is made from")
        inputs = plan.inputs(config)
    progress.say(plan.placement.describe())
    progress.say(f"Training on {describe_tasks(config.tasks, plan.tasks)}.")
    if (pinned := inputs.pinned(config.model.name)) != config.model.name:
        progress.say(f"The run is bound to {pinned}.")
    for line in filter(None, [note, *plan.warnings]):
        progress.say(line)
    with folder.claim(plan.gpu_names, inputs), report.written_at_the_end():
        progress.keep_warnings(folder.logs / "warnings.log")
        try:
            id, task = next(iter(plan.tasks.items()))
            report.keep_prompt(id, plan.chat.decode(plan.chat.encode(task.prompt())))
            run_interruptibly(_run(config, plan, folder, progress, actors, maker))
            hand_down(folder.path, folder.model)
        except OSError as error:
            raise RunError(
                f"{error.filename or folder.path}: {error.strerror or error}. Once that is put "
                "right, the same command resumes from the last checkpoint."
            ) from None
    progress.say(f"Done. The trained model is in {folder.model}.")


async def _run(
    config: Config,
    plan: Plan,
    folder: RunFolder,
    progress: Progress,
    actors: Mapping[Role, type[RoleActor]],
    maker: Maker | None,
) -> None:
    start_monarch(config)  # It prints a line at its first use, which would land on the live one.
    progress.doing("starting the actors")
    switches = config.logging.tensorboard, config.logging.wandb_project
    with (
        closing(Loggers(*switches, folder.path, to_tables(config), progress.warn)) as loggers,
        progress.live(),
    ):
        async with start_actor_group(
            config, plan.setup, plan.placement, folder.logs, actors, progress.warn
        ) as roles:
            await train(config, plan, roles, folder, progress, loggers.log, maker)
