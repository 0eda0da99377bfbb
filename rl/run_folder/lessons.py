"""Reads the replies to learn from: chat files, and the verified episodes of earlier runs."""

import contextlib
import datetime
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rl.config.root import Config
from rl.errors import CheckpointError, UsageError
from rl.models.chat import ChatFormat
from rl.models.hub import fetch_description
from rl.paths import user_path
from rl.run_folder.checkpoints import OLD_PROMPTS, Checkpoints, old_prompts_digest
from rl.run_folder.episodes import read_episodes
from rl.run_folder.folder import EPISODES, config_as_moved
from rl.run_folder.inputs import Inputs, code_digests
from rl.tasks.chats import Lesson, read_chats
from rl.tasks.loading import training_tasks
from rl.tasks.protocol import Task
from rl.types import text_of


def read_lessons(source: str) -> list[Lesson]:
    path = user_path(source)
    if (path / EPISODES).is_file():
        lessons, lack = list(_from_run(path)), "has no correct reply"
    elif path.is_file():
        lessons, lack = list(read_chats(path)), "is empty"
    else:
        raise UsageError(f'sft.data: "{source}" is neither a file nor the folder of a run.')
    if not lessons:
        raise UsageError(f"{path} {lack}.")
    return lessons


def texts_in(lessons: Iterable[Lesson]) -> Iterator[tuple[str, str]]:
    """All that a model is shown with them, `documents` and calls of tools too, with its origin."""
    for lesson in lessons:
        chat = [{**said, "role": None, "content": text_of(said)} for said in lesson.prompt]
        yield from ((lesson.origin, text) for text in _strings([chat, lesson.options]))


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    for each in waiting:
        if isinstance(each, str):
            yield each
        elif isinstance(each, Mapping | list):
            waiting += each.values() if isinstance(each, Mapping) else each


def _from_run(folder: Path) -> Iterator[Lesson]:
    """Each distinct correct reply, as an answer to its task's first prompt."""
    config = config_as_moved(folder)
    tasks, origins = training_tasks(config), dict[tuple[str, str], str]()
    cut_off = False
    for number, episode in read_episodes(folder / EPISODES):
        for turn in episode.turns:
            if turn.verdict.status == "correct" and turn.reply.cut_off:
                cut_off = True
            elif turn.verdict.status == "correct":
                origin = f"{folder / EPISODES}, line {number}"
                origins.setdefault((episode.task, turn.completion), origin)
    if cut_off and not origins:
        raise UsageError(
            f"sft.data: each correct reply of {folder} was cut off, and would teach the model not "
            "to stop. Make that run again with a larger generator.max_new_tokens."
        )
    if changes := _changes_since(folder, config, tasks, sorted({id for id, _ in origins})):
        raise UsageError(
            f"sft.data: the replies of {folder} are from before a change in "
            f"{' and in '.join(changes)}, and may be wrong now. Undo that, or leave the run out."
        )
    for (id, reply), origin in origins.items():
        if id not in tasks:
            raise UsageError(f'{origin}: "{id}" is not one of this run\'s tasks.')
        yield Lesson.of(tasks[id], reply, origin)


def _changes_since(
    run: Path, config: Config, tasks: Mapping[str, Task], ids: list[str]
) -> list[str]:
    """In what decides whether a reply is correct. The reward's size does not."""
    if not (inputs := Inputs.read(run)):
        return _unrecorded_changes(run, config, tasks)
    code = code_digests(Config(tasks=config.tasks))
    return inputs.problem_changes(tasks, ids) + inputs.code_changes(code)


def _unrecorded_changes(run: Path, config: Config, tasks: Mapping[str, Task]) -> list[str]:
    """The first release kept only a digest of all prompts' tokens, in each checkpoint."""
    checkpoints = Checkpoints(run / "checkpoints", config.checkpoint.keep)
    for checkpoint in checkpoints.newest_first():
        with contextlib.suppress(CheckpointError, UsageError, KeyError):
            state = checkpoints.read(checkpoint)
            date = datetime.date.fromtimestamp(checkpoint.stat().st_mtime)
            chat = ChatFormat(fetch_description(config.model.name), config.model.thinking, date)
            ids = [id for id in state.get("tasks", tasks) if id in tasks]
            now = old_prompts_digest(chat, {id: tasks[id] for id in ids})
            return [] if now == state["setting"][OLD_PROMPTS] else [f"its {OLD_PROMPTS}"]
    return []
