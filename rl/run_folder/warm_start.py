"""The folder of a warm start: what it holds, and whether it is the result of given settings."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rl.config.files import dump_config
from rl.config.root import Config
from rl.config.schema import to_tables
from rl.digests import DataDigests
from rl.errors import UsageError
from rl.models.hub import HubUnavailable, fetch_description
from rl.paths import make_folder, require_no_file_in_the_way, user_path
from rl.run_folder.checkpoints import Checkpoints
from rl.run_folder.durable import sole_use, unused_path, write_whole
from rl.run_folder.folder import CONFIG, METRICS, recorded_config
from rl.run_folder.inputs import Inputs
from rl.run_folder.lessons import read_lessons, texts_in
from rl.run_folder.strict_json import strict_json
from rl.tasks.chats import Lesson
from rl.tasks.likeness import posed
from rl.tasks.loading import load_tasks
from rl.text_files import read_json

FORMAT_VERSION = 1
WARM_START, LESSONS, VALIDATION = "sft.json", "data.jsonl", "validation.jsonl"
_INCIDENTAL = (
    "sft.output_dir",
    "sft.gpu_sample",
    "sft.checkpoint_minutes",
    "sft.microbatch_tokens",
    "tasks.even_groups",
)
_ALSO_DECIDING = (
    "run.seed",
    "trainer.warmup_steps",
    "trainer.final_rate_fraction",
    "trainer.max_grad_norm",
    "trainer.betas",
    "trainer.weight_decay",
    "trainer.lora_rank",
    "trainer.lora_alpha",
)


class WarmStartFolder:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.path = user_path(config.sft.output_dir).absolute()
        self.model, self.lessons = self.path / "model", self.path / LESSONS
        self.checkpoints = Checkpoints(self.path / "checkpoints", 1, frozenset({"step", "loop"}))

    @property
    def finished(self) -> bool:
        return self._record().get("finished") is True

    @property
    def unfinished(self) -> bool:
        return self._record().get("finished") is False

    @property
    def resumable(self) -> bool:
        return self.unfinished and bool(self.checkpoints.newest_first())

    @property
    def up_to_date(self) -> bool:
        """Whether it is finished, from these very settings, data and model."""
        return self.finished and not self.changes()

    def changes(self) -> list[str]:
        """Since a warm start that is finished or resumable. Each reads on from "a change in"."""
        record, config, name = self._record(), self._config, self._config.model.name
        if not (self.finished or self.resumable):
            return []
        stored, earlier = Inputs.read(self.path), recorded_config(self.path)
        fetched = None
        if stored and stored.from_hub:
            with contextlib.suppress(HubUnavailable):
                fetched = fetch_description(name)
        now = self._inputs(fetched)
        then, given = _recipe(earlier), _recipe(config)
        if stored and stored.model and now.model:  # Its content tells more than its name.
            del given["model.name"]
        if keys := [key for key in given if given[key] != then[key]]:
            return [f"its settings ({', '.join(keys)})"]
        if stored:
            return stored.changes(now)
        # The first release kept only this.
        chats = [each.as_chat() for source in config.sft.data for each in read_lessons(source)]
        same = record.get("data") == hashlib.sha256(json.dumps(chats).encode()).hexdigest()
        return [] if same else ["sft.data"]

    def require_usable(self) -> None:
        """It is new, or an unfinished warm start that can go on."""
        shown = self._config.sft.output_dir
        require_no_file_in_the_way("sft.output_dir", shown)
        if changes := " and in ".join(self.changes()):
            raise UsageError(
                f"{shown} holds a warm start from before a change in {changes}. "
                "Undo that, or choose another sft.output_dir."
            )
        if not self.unfinished and any(each.name != ".lock" for each in self.path.glob("*")):
            raise UsageError(f"{shown} is not empty. Choose another sft.output_dir.")

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        with sole_use(self.path):
            self.require_usable()
            self._write({"format_version": FORMAT_VERSION, "finished": False})
            yield

    def write_lessons(self, lessons: Sequence[Lesson]) -> None:
        write_whole(self.lessons, "".join(strict_json(each.as_chat()) + "\n" for each in lessons))

    def begin(self, lessons: Sequence[Lesson], fetched: Path | None = None) -> Path | None:
        """`fetched` is where the model is, if it is from the hub. Returns the new place of what
        a start without a checkpoint has left."""
        make_folder(self.path / "logs")
        aside = None
        for name in (METRICS, VALIDATION, self.model.name):
            if (self.path / name).exists():
                make_folder(aside := aside or unused_path(self.path / "logs", "unfinished-{}"))
                (self.path / name).rename(aside / name)
        self._write({"format_version": FORMAT_VERSION, "finished": False})
        write_whole(self.path / CONFIG, dump_config(self._config))
        inputs = self._inputs(fetched)
        inputs.settings = to_tables(self._config)
        inputs.trained = posed(texts_in(lessons)) | inputs.trained
        inputs.trained |= {mark: each.origin for each in lessons for mark in each.marks}
        inputs.write(self.path)
        self.write_lessons(lessons)
        return aside

    def finish(self) -> None:
        self._write(self._record() | {"finished": True})
        shutil.rmtree(self.checkpoints.path, ignore_errors=True)

    def _inputs(self, fetched: Path | None) -> Inputs:
        config, digests = self._config, DataDigests()
        worked = config.sft.worked_solutions
        tasks = load_tasks(config, "sft") if worked else {}
        # No plug-in has a say in what is taught.
        inputs = Inputs.of(Config(model=config.model), tasks, fetched)
        for source in config.sft.data:
            inputs.data[source] = digests.of([each.as_chat() for each in read_lessons(source)])
        return inputs

    def _record(self) -> dict[str, Any]:
        try:
            return dict(read_json(self.path / WARM_START))
        except (UsageError, ValueError, TypeError):
            return {}

    def _write(self, record: dict[str, Any]) -> None:
        write_whole(self.path / WARM_START, json.dumps(record))


def _recipe(config: Config) -> dict[str, Any]:
    """The settings that decide what a warm start learns."""
    tables = asdict(config)
    tables["sft"]["schedule"] = config.sft.schedule or config.trainer.schedule
    tables["tasks"]["sources"] = config.sft.sources or config.tasks.sources
    tables["tasks"]["levels"] = config.sft.levels or config.tasks.levels
    return {
        key: value
        for section, table in tables.items()
        for name, value in table.items()
        if (key := f"{section}.{name}") not in _INCIDENTAL
        and (section in ("sft", "model", "tasks") or key in _ALSO_DECIDING)
    }


def lessons_behind(model: str) -> list[Path]:
    """The file of chats that `model` was taught, if it is a warm start in its own folder."""
    parent = user_path(model).parent
    return [parent / LESSONS] if all((parent / n).is_file() for n in (WARM_START, LESSONS)) else []
