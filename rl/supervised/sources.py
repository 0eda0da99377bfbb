"""Reads the replies to learn from: chat files, and the verified episodes of earlier runs."""

from collections.abc import Iterator
from pathlib import Path

from rl.config.files import load_config
from rl.data_rows import read_rows
from rl.errors import UsageError
from rl.paths import user_path
from rl.reporting.run_folder import EPISODES
from rl.supervised.chats import Lesson, read_chats
from rl.tasks.loading import load_tasks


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


def _from_run(folder: Path) -> Iterator[Lesson]:
    """Each distinct correct reply, as an answer to its task's first prompt."""
    tasks, seen = load_tasks(load_config(folder / "config.toml")), set()
    for origin, episode in read_rows(folder / EPISODES):
        try:
            task = tasks[episode["task"]]
            correct = [
                turn["completion"]
                for turn in episode["turns"]
                if turn["verdict"]["status"] == "correct" and turn["finish_reason"] == "stop"
            ]
        except (KeyError, TypeError) as error:
            raise UsageError(f"{origin}: not an episode of this run's tasks ({error}).") from None
        for reply in correct:
            if (task.id, reply) not in seen:
                seen.add((task.id, reply))
                yield Lesson.of(task, reply, origin)
