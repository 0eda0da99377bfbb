"""The record of what a run or a warm start was made from, and what has changed since."""

import contextlib
import dataclasses
import datetime
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from rl.config.root import Config
from rl.config.schema import to_tables
from rl.digests import DataDigests, attributes, file_digest
from rl.errors import UsageError
from rl.models.hub import PIN, model_files
from rl.paths import user_path
from rl.run_folder.durable import write_whole
from rl.run_folder.stored_lines import checked
from rl.tasks.kernels import KernelTask
from rl.tasks.likeness import by_mark
from rl.tasks.loading import HELD_OUT, reward_function
from rl.tasks.plugin_files import plugin_files
from rl.tasks.plugins import import_function
from rl.tasks.protocol import Task, family_of, level_of, prompt_of
from rl.text_files import read_text

FORMAT_VERSION = 1
INPUTS = "inputs.json"
FACTORY, REWARD, LOSS = "tasks.factory", "reward.function", "loss.name"
_COMMIT, _WORDING = "commit", "wording"
_NAMED_AT_MOST = 4

Digests = dict[str, str]


class Inputs(BaseModel):
    format_version: int = FORMAT_VERSION
    date: datetime.date = Field(default_factory=datetime.date.today)
    """The day that a chat template shows as today, for as long as the run lasts."""
    from_start: bool = True
    """False in the folder of an earlier release, which got its record only at a resume."""
    base: str | None = None
    """The folder of the model, if it was not from the hub."""
    model: Digests = {}
    """By file. Of a model on the hub, its commit."""
    code: dict[str, Digests] = {}
    """By the key that names a plug-in, and by module."""
    tasks: dict[str, Digests] = {}
    """By id, and by each thing that decides the task."""
    data: Digests = {}
    """By source of `sft.data`."""
    trained: dict[str, str] = {}
    """The marks by which a copy of a task that was trained on is known, each with that task."""
    settings: dict[str, dict[str, Any]] = {}
    """As in config.toml, which the user may have edited since."""

    @classmethod
    def of(cls, config: Config, tasks: Mapping[str, Task], model: Path | None = None) -> "Inputs":
        """`model` is where the model has been fetched to. A folder of the user's needs none."""
        local = user_path(config.model.name)
        trained = by_mark({id: tasks[id] for id in tasks if not id.startswith(HELD_OUT)})
        # The model's own past, as its folder may not stay. Where that counts, a fault is told.
        with contextlib.suppress(UsageError):
            if local.is_dir() and (past := cls.read(local)):
                trained = past.trained | trained
        return cls(
            base=str(local.resolve()) if local.is_dir() else None,
            model=model_digests(config.model.name, model),
            code=code_digests(config),
            tasks=task_digests(tasks),
            trained=trained,
            settings=to_tables(config),
        )

    @classmethod
    def read(cls, folder: Path) -> "Inputs | None":
        """None for the folder of an earlier release."""
        if not (path := folder / INPUTS).exists():
            return None
        # It grows with the number of tasks, and so may pass the limit for a user's file.
        try:
            stored = json.loads(read_text(path, limit=path.stat().st_size))
        except (ValueError, RecursionError):
            raise UsageError(f"{path} is damaged: it is not JSON. Put it back.") from None
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if version not in (None, FORMAT_VERSION):
            raise UsageError(f"{path} has format {version}, which needs a newer kernelsmith.")
        return checked(stored, cls, str(path))

    def write(self, folder: Path) -> None:
        write_whole(folder / INPUTS, json.dumps(self.model_dump(mode="json"), indent=1))

    def pinned(self, name: str) -> str:
        """The name under which the hub gives this very model, wherever its `main` is by now."""
        commit = self.model.get(_COMMIT)
        return f"{name.partition(PIN)[0]}{PIN}{commit}" if commit else name

    @property
    def from_hub(self) -> bool:
        return _COMMIT in self.model

    @property
    def evaluates(self) -> bool:
        return any(id.startswith(HELD_OUT) for id in self.tasks)

    def changes(self, now: "Inputs") -> list[str]:
        """Each reads on from "a change in". Evaluation may have been switched on or off."""
        both = self.evaluates and now.evaluates
        ids = [id for id in self.tasks | now.tasks if both or not id.startswith(HELD_OUT)]
        return [
            *model_changes(self.model, now.model),
            *self.code_changes(now.code),
            *task_changes(self.tasks, now.tasks, ids),
            *listed("sft.data", _differing(self.data, now.data)),
        ]

    def base_changes(self, name: str, fetched: Path, *, weights: bool) -> list[str]:
        """Of the model alone, with or without its weights."""
        then = {key: each for key, each in self.model.items() if weights or not _is_weights(key)}
        return model_changes(then, model_digests(name, fetched, weights=weights))

    def code_changes(self, now: Mapping[str, Digests]) -> list[str]:
        return [
            change
            for key, files in now.items()
            for change in listed(f"the files of {key}", _differing(self.code.get(key, {}), files))
        ]

    def problem_changes(self, tasks: Mapping[str, Task], ids: list[str]) -> list[str]:
        """Of what these `ids` ask. Our own wording of a kernel's prompt is no part of that."""
        then, now = (
            {id: _without(each[id], _WORDING) for id in ids if id in each}
            for each in (self.tasks, task_digests({id: tasks[id] for id in ids if id in tasks}))
        )
        return task_changes(then, now, ids)


def hand_down(run: Path, model: Path) -> None:
    """So that a model tells what it was trained on, wherever it is copied to. The settings stay
    behind, as they name the user's hosts and servers."""
    if not (model / INPUTS).exists() and (inputs := Inputs.read(run)):
        inputs.model_copy(update={"settings": {}}).write(model)


def model_digests(name: str, fetched: Path | None = None, *, weights: bool = True) -> Digests:
    """Empty where there is nothing to look at."""
    if (folder := user_path(name)).is_dir():
        files = model_files(folder).items()
        return files_digests({key: file for key, file in files if weights or not _is_weights(key)})
    if fetched is None:
        return {}
    return {_COMMIT: fetched.name} | files_digests({"config.json": fetched / "config.json"})


def model_changes(then: Digests, now: Digests) -> list[str]:
    if not (then and now):
        return []
    old, new = then.get(_COMMIT), now.get(_COMMIT)
    if old and new and old != new:
        return [f"its model (the hub's commit was {old}, and is {new})"]
    return listed("its model", _differing(then, now))


def code_digests(config: Config) -> dict[str, Digests]:
    reward_function(config.reward)  # On import, a plug-in may add the folders that it imports from.
    for key, path in config.loss.plugins.items():
        import_function(key, path, ("settings", "max_new_tokens") if key == LOSS else ("episodes",))
    named = {FACTORY: config.tasks.factory, REWARD: config.reward.function, **config.loss.plugins}
    found = {key: files_digests(plugin_files(path)) for key, path in named.items() if path}
    if FACTORY in found:
        sources = {source: user_path(source) for source in config.tasks.sources}
        found[FACTORY] |= files_digests(sources)
    return found


def task_digests(tasks: Mapping[str, Task]) -> dict[str, Digests]:
    digests = DataDigests()
    return {
        id: {name: digests.of(value) for name, value in _content(task).items()}
        for id, task in tasks.items()
    }


def task_changes(
    then: Mapping[str, Digests], now: Mapping[str, Digests], ids: list[str]
) -> list[str]:
    found = []
    for id in ids:
        if id not in then or id not in now:
            found.append(f'"{id}" is {"new" if id in now else "gone"}')
        elif aspects := _differing(then[id], now[id]):
            found.append(f'the {" and ".join(aspects)} of "{id}"')
    return listed("its tasks", found)


def files_digests(files: Mapping[str, Path]) -> Digests:
    """Of those that are there."""
    try:
        return {name: file_digest(file) for name, file in files.items() if file.is_file()}
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be read: {error.strerror}.") from None


def _content(task: Task) -> dict[str, Any]:
    prompt = prompt_of(task)
    if not isinstance(task, KernelTask):
        own = {"prompt": prompt, "level": level_of(task), "family": family_of(task)}
        return _without(attributes(task), "id") | own
    # A field at its default is left out, so that one which a later release adds changes nothing.
    return {_WORDING: prompt} | {
        field.name: value
        for field in dataclasses.fields(task.problem)
        if field.name not in ("id", "origin")
        and (value := getattr(task.problem, field.name)) != field.default
    }


def _is_weights(file: str) -> bool:
    return file.endswith(".safetensors")


def _without(table: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key != name}


def _differing(then: Digests, now: Digests) -> list[str]:
    names = [name for name in then | now if then.get(name) != now.get(name)]
    # A prompt changes along with its problem.
    return [name for name in names if name != _WORDING] or names


def listed(what: str, names: list[str]) -> list[str]:
    more = len(names) - _NAMED_AT_MOST
    shown = [*names[:_NAMED_AT_MOST], *[f"{more} more"] * (more > 0)]
    return [f"{what} ({', '.join(shown)})"] if names else []
