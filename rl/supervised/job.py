"""`rl sft` as a job: check the data and the model, start a Trainer, run the epochs."""

import json
from dataclasses import replace
from pathlib import Path

from rl.actors.team import start_team
from rl.config.files import dump_config, load_config
from rl.config.root import Config
from rl.errors import UsageError
from rl.paths import user_path
from rl.preflight import check_machine, choose_placement, describe_model, ready_weights
from rl.reporting.durable import append_lines, write_whole
from rl.reporting.progress import Progress
from rl.supervised.examples import hold_out, tokenise
from rl.supervised.loop import imitate
from rl.supervised.sources import read_lessons
from rl.supervised.worked import worked_lessons

FORMAT_VERSION = 1


async def warm_start(config: Config, progress: Progress) -> Path:
    settings = config.sft
    folder = _folder(config)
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

    (folder / "logs").mkdir(parents=True)
    _mark(folder, finished=False)
    write_whole(folder / "config.toml", dump_config(config))
    append_lines(lessons_file(config), (lesson.as_chat() for lesson in lessons))
    learnt, held = hold_out(lessons, pairs, settings.validation_share, config.run.seed)
    progress.doing("starting the Trainer")
    async with start_team(config, setup, placement, folder / "logs") as team:
        await imitate(config, learnt, held, team.trainer, folder, progress)
    _mark(folder, finished=True)
    return model_folder(config)


def finished_warm_start(config: Config) -> bool:
    """Whether `sft.output_dir` holds the result of these very settings."""
    folder = _folder(config)
    try:
        if not json.loads((folder / "sft.json").read_text()).get("finished"):
            return False
    except (OSError, ValueError):
        return False
    stored = load_config(folder / "config.toml")
    settings = replace(stored.sft, output_dir=config.sft.output_dir)
    return (settings, stored.model, stored.tasks) == (config.sft, config.model, config.tasks)


def model_folder(config: Config) -> Path:
    return _folder(config) / "model"


def lessons_file(config: Config) -> Path:
    return _folder(config) / "data.jsonl"


def _folder(config: Config) -> Path:
    return user_path(config.sft.output_dir).absolute()


def _mark(folder: Path, finished: bool) -> None:
    record = {"format_version": FORMAT_VERSION, "finished": finished}
    write_whole(folder / "sft.json", json.dumps(record))
