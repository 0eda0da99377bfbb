"""`rl sft` as a job: check the data and the model, start a Trainer, run the epochs."""

from dataclasses import replace
from pathlib import Path

from rl.actors.team import start_team
from rl.config.root import Config
from rl.errors import UsageError
from rl.preflight import check_machine, choose_placement, describe_model, ready_weights
from rl.reporting.progress import Progress
from rl.supervised.examples import hold_out, tokenise
from rl.supervised.folder import WarmStartFolder
from rl.supervised.loop import imitate
from rl.supervised.sources import read_lessons
from rl.supervised.worked import worked_lessons


async def warm_start(config: Config, progress: Progress) -> Path:
    settings = config.sft
    stored = WarmStartFolder(config)
    folder = stored.path
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise UsageError(f"{settings.output_dir} is not empty. Choose another sft.output_dir.")
    if not settings.data and not settings.worked_solutions:
        raise UsageError("there is nothing to learn from. Set sft.data or sft.worked_solutions.")
    placement = choose_placement(config, ["trainer"])
    check_machine(placement)
    lessons = [lesson for source in settings.data for lesson in read_lessons(source)]
    setup, chat = describe_model(config, placement)
    pairs = tokenise(lessons, chat, setup.context_length)
    ready_weights(config, setup)
    if settings.worked_solutions:
        verified = await worked_lessons(config, progress)
        lessons, pairs = lessons + verified, pairs + tokenise(verified, chat, setup.context_length)
    setup = replace(setup, context_length=max(len(prompt + reply) for prompt, reply in pairs))

    stored.begin(lessons)
    learnt, held = hold_out(lessons, pairs, settings.validation_share, config.run.seed)
    progress.doing("starting the Trainer")
    async with start_team(config, setup, placement, folder / "logs") as team:
        await imitate(config, learnt, held, team.trainer, folder, progress)
    stored.finish()
    return stored.model
