"""`rl sft` as a job: check the data and the model, start a Trainer, run the epochs."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from rl.actors.group import start_actor_group
from rl.config.root import Config
from rl.config.schema import to_tables
from rl.controller.preflight import check_machine, choose_placement, describe_model, ready_weights
from rl.errors import UsageError
from rl.evaluation.overlap import refuse_overlap, trained_on
from rl.report.ending import OwnReport
from rl.run_folder.lessons import read_lessons
from rl.run_folder.loggers.loggers import Loggers, check_loggers
from rl.run_folder.progress import Progress
from rl.run_folder.warm_start import WarmStartFolder
from rl.runtime.node.checks import check_node
from rl.tasks.chats import Lesson
from rl.tasks.loading import load_tasks
from rl.workflows.sft.examples import hold_out, tokenise
from rl.workflows.sft.loop import imitate
from rl.workflows.sft.worked import solved_tasks, worked_lessons


def check_data(config: Config) -> list[Lesson]:
    """Returns the lessons of `sft.data`. The worked ones need the Scorer first."""
    check_loggers(config.logging.tensorboard, config.logging.wandb_project)
    taught = solved_tasks(config) if config.sft.worked_solutions else {}
    if not taught and not config.sft.data:
        raise UsageError("there is nothing to learn from. Set sft.data or sft.worked_solutions.")
    lessons = [lesson for source in config.sft.data for lesson in read_lessons(source)]
    if config.eval.holds_out:
        refuse_overlap(
            config, trained_on(load_tasks(config, "eval"), config.model.name, taught, lessons)
        )
    return lessons


async def warm_start(config: Config, progress: Progress) -> Path:
    settings = config.sft
    stored = WarmStartFolder(config)
    folder = stored.path
    stored.require_empty()
    lessons = check_data(config)
    placement = choose_placement(config, ["trainer"])
    check_machine(placement)
    check_node(config, placement)
    setup, chat = describe_model(config, placement)
    pairs = tokenise(lessons, chat, setup.context_length)
    ready_weights(config, setup)
    if settings.worked_solutions:
        verified = await worked_lessons(config, progress)
        lessons, pairs = lessons + verified, pairs + tokenise(verified, chat, setup.context_length)
    setup = replace(setup, context_length=max(len(prompt + reply) for prompt, reply in pairs))

    stored.begin(lessons, setup.architecture.folder)
    learnt, held = hold_out(lessons, pairs, settings.validation_share, config.run.seed)
    progress.doing("starting the Trainer")
    switches = config.logging.tensorboard, config.logging.wandb_project
    with OwnReport(folder, progress).written_at_the_end():
        with closing(Loggers(*switches, folder, to_tables(config), progress.warn)) as loggers:
            async with start_actor_group(config, setup, placement, folder / "logs") as roles:
                await imitate(config, learnt, held, roles.trainer, folder, progress, loggers.log)
        stored.finish()
    return stored.model
