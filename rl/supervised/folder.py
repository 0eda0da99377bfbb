"""The folder of a warm start: what it holds, and whether it is the result of given settings."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl.config.files import dump_config, load_config
from rl.config.root import Config
from rl.errors import UsageError
from rl.paths import make_folder, require_no_file_in_the_way, user_path
from rl.reporting.durable import append_lines, write_whole
from rl.supervised.chats import Lesson
from rl.supervised.sources import read_lessons
from rl.tasks.loading import for_warm_start

FORMAT_VERSION = 1
_RECORD, _LESSONS = "sft.json", "data.jsonl"


class WarmStartFolder:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.path = user_path(config.sft.output_dir).absolute()
        self.model, self.lessons = self.path / "model", self.path / _LESSONS

    @property
    def unfinished(self) -> bool:
        return self._record().get("finished") is False

    @property
    def up_to_date(self) -> bool:
        """Whether it is finished, from these very settings and data."""
        record = self._record()
        if not record.get("finished") or record.get("data") != self._digest():
            return False
        return _recipe(load_config(self.path / "config.toml")) == _recipe(self._config)

    def require_empty(self) -> None:
        shown = self._config.sft.output_dir
        require_no_file_in_the_way("sft.output_dir", shown)
        if self.path.exists() and any(self.path.iterdir()):
            raise UsageError(f"{shown} is not empty. Choose another sft.output_dir.")

    def begin(self, lessons: Sequence[Lesson]) -> None:
        make_folder(self.path / "logs")
        self._write({"format_version": FORMAT_VERSION, "finished": False, "data": self._digest()})
        write_whole(self.path / "config.toml", dump_config(self._config))
        append_lines(self.lessons, (lesson.as_chat() for lesson in lessons))

    def finish(self) -> None:
        self._write(self._record() | {"finished": True})

    def _digest(self) -> str:
        lessons = (each for source in self._config.sft.data for each in read_lessons(source))
        return hashlib.sha256(json.dumps([each.as_chat() for each in lessons]).encode()).hexdigest()

    def _record(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / _RECORD).read_text()))
        except (OSError, ValueError, TypeError):
            return {}

    def _write(self, record: dict[str, Any]) -> None:
        write_whole(self.path / _RECORD, json.dumps(record))


def _recipe(config: Config) -> tuple[object, ...]:
    """The settings that decide what a warm start learns."""
    trainer, schedule = config.trainer, config.sft.schedule or config.trainer.schedule
    return (
        replace(config.sft, output_dir="", schedule=schedule),
        config.model,
        for_warm_start(config).tasks,
        config.run.seed,
        (trainer.warmup_steps, trainer.final_rate_fraction, trainer.max_grad_norm),
        (trainer.betas, trainer.weight_decay, trainer.lora_rank, trainer.lora_alpha),
    )


def lessons_behind(model: str) -> list[Path]:
    """The file of chats that `model` was taught, if it is a warm start in its own folder."""
    parent = user_path(model).parent
    return [parent / _LESSONS] if all((parent / n).is_file() for n in (_RECORD, _LESSONS)) else []
