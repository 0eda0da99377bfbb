"""`rl sft` as a job: check the data and the model, start a Trainer, run the epochs."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from rl.actors.group import start_actor_group
from rl.config.root import Config
from rl.config.schema import to_tables
from rl.controller.preflight import check_machine, choose_placement, describe_model, ready_weights
from rl.errors import UsageError
from rl.evaluation.overlap import require_unseen
from rl.report.ending import OwnReport
from rl.run_folder.kept import VERDICTS, Kept
from rl.run_folder.lessons import read_lessons
from rl.run_folder.loggers.loggers import Loggers, check_loggers
from rl.run_folder.progress import Progress
from rl.run_folder.warm_start import WarmStartFolder
from rl.runtime.node.checks import check_node
from rl.tasks.chats import Lesson, read_chats
from rl.workflows.kept_verdicts import judging_gpus
from rl.workflows.sft.examples import hold_out, tokenise
from rl.workflows.sft.loop import Imitation
from rl.workflows.sft.worked import taught_tasks, worked_lessons


def check_data(config: Config) -> list[Lesson]:
    """Returns the lessons of `sft.data`. The worked ones need the Scorer first."""
    check_loggers(config.logging.tensorboard, config.logging.wandb_project)
    taught = taught_tasks(config) if config.sft.worked_solutions else {}
    if not taught and not config.sft.data:
        raise UsageError("there is nothing to learn from. Set sft.data or sft.worked_solutions.")
    lessons = [lesson for source in config.sft.data for lesson in read_lessons(source)]
    require_unseen(config, taught, lessons)
    return lessons


async def prepare_lessons(config: Config, progress: Progress) -> Path:
    """Needs neither a GPU nor the model. Returns the data set."""
    stored = WarmStartFolder(config)
    stored.require_usable()
    lessons = check_data(config)
    with stored.claim():
        if not stored.resumable:
            stored.write_lessons(lessons + await _worked(config, (), stored, progress))
    return stored.lessons


async def warm_start(config: Config, progress: Progress) -> Path:
    stored = WarmStartFolder(config)
    folder = stored.path
    if tokens := config.sft.microbatch_tokens:
        config = replace(config, trainer=replace(config.trainer, microbatch_tokens=tokens))
    stored.require_usable()
    lessons = check_data(config)
    placement = choose_placement(config, ["trainer"])
    check_machine(placement)
    check_node(config, placement)
    setup, chat = describe_model(config, placement)
    pairs = tokenise(lessons, chat, setup.context_length)
    ready_weights(config, setup)
    with stored.claim():
        if stored.resumable:
            lessons = list(read_chats(stored.lessons))
            pairs = tokenise(lessons, chat, setup.context_length)
        else:
            worked = await _worked(config, judging_gpus(config), stored, progress)
            lessons, pairs = lessons + worked, pairs + tokenise(worked, chat, setup.context_length)
            if aside := stored.begin(lessons, setup.architecture.folder):
                progress.say(f"No checkpoint yet: starting again. What there was is in {aside}.")
        setup = replace(setup, context_length=max(len(prompt + reply) for prompt, reply in pairs))
        learnt, held = hold_out(lessons, pairs, config.sft.validation_share, config.run.seed)
        progress.doing("starting the Trainer")
        switches = config.logging.tensorboard, config.logging.wandb_project
        with OwnReport(folder, progress).written_at_the_end():
            with closing(Loggers(*switches, folder, to_tables(config), progress.warn)) as loggers:
                async with start_actor_group(config, setup, placement, folder / "logs") as roles:
                    loop = Imitation(config, roles.trainer, stored, progress, loggers.log)
                    await loop.run(learnt, held)
            stored.finish()
    return stored.model


async def _worked(
    config: Config, gpus: Sequence[int], stored: WarmStartFolder, progress: Progress
) -> list[Lesson]:
    if not config.sft.worked_solutions:
        return []
    lessons = await worked_lessons(config, gpus, Kept(stored.path / VERDICTS), progress)
    require_unseen(config, {}, lessons)  # By their text, as a run that follows will.
    return lessons
