"""`rl sft` as a job: check the data and the model, start a Trainer, run the epochs."""

import json
from dataclasses import replace
from pathlib import Path

from rl.actors.mesh import together
from rl.actors.team import start_team
from rl.config.files import dump_config
from rl.config.root import Config
from rl.errors import UsageError
from rl.paths import user_path
from rl.preflight import check_machine, check_tasks, choose_placement, describe_model, ready_weights
from rl.reporting.durable import append_lines, write_whole
from rl.reporting.progress import Progress
from rl.supervised.examples import tokenise
from rl.supervised.loop import imitate
from rl.supervised.sources import Lesson, read_lessons
from rl.tasks.generated import worked_solution
from rl.tasks.kernels import KernelTask
from rl.types import Reply

FORMAT_VERSION = 1


async def warm_start(config: Config, progress: Progress) -> Path:
    settings = config.sft
    folder = user_path(settings.output_dir).absolute()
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
        verified = await _verified_solutions(config, progress)
        lessons, pairs = lessons + verified, pairs + tokenise(verified, chat, setup.context_length)
    setup = replace(setup, context_length=max(len(prompt + reply) for prompt, reply in pairs))

    (folder / "logs").mkdir(parents=True)
    write_whole(folder / "sft.json", json.dumps({"format_version": FORMAT_VERSION}))
    write_whole(folder / "config.toml", dump_config(config))
    chats = ([*each.prompt, {"role": "assistant", "content": each.reply}] for each in lessons)
    append_lines(folder / "data.jsonl", ({"messages": messages} for messages in chats))
    progress.doing("starting the Trainer")
    async with start_team(config, setup, placement, folder / "logs") as team:
        await imitate(config, pairs, team.trainer, folder, progress)
    return folder / "model"


async def _verified_solutions(config: Config, progress: Progress) -> list[Lesson]:
    config = replace(config, eval=replace(config.eval, every=0))
    lessons = {
        id: Lesson(task.prompt(), f"```python\n{solution.strip()}\n```", id)
        for id, task in check_tasks(config).items()
        if isinstance(task, KernelTask) and (solution := worked_solution(task.problem))
    }
    if not lessons:
        raise UsageError("sft.worked_solutions is on, but no problem of [tasks] has one.")
    progress.doing(f"verifying {len(lessons)} worked solutions")
    async with start_team(config, None, choose_placement(config, ["scorer"]), None) as team:
        replies = (team.scorer.score(id, Reply(lesson.reply)) for id, lesson in lessons.items())
        verdicts = dict(zip(lessons, await together(replies), strict=True))
    for id, verdict in verdicts.items():
        if verdict.status != "correct":
            progress.warn(f"leaving out the solution of {id}, judged {verdict.status}")
            del lessons[id]
    if not lessons:
        raise UsageError("the Scorer accepted none of the worked solutions.")
    return list(lessons.values())
