"""A run's folder: claiming it, and the logs that grow in it."""

import datetime
import json
import os
import platform
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from rl.config.files import dump_config, load_config
from rl.config.resuming import changes_of_meaning, lengthens, with_rate
from rl.config.root import Config
from rl.config.schema import from_tables, to_tables
from rl.errors import UsageError
from rl.models.hub import sampled_weights
from rl.paths import require_no_file_in_the_way, user_path, writing_to
from rl.run_folder.best_kernels import BestKernels
from rl.run_folder.checkpoints import Checkpoints
from rl.run_folder.durable import append_lines, sole_use, unused_path, write_whole
from rl.run_folder.inputs import INPUTS, Inputs, listed
from rl.run_folder.opened_files import OPENED, OpenedFiles, changed_files, drop_unfinished_line
from rl.tasks.loading import load_tasks
from rl.text_files import read_json

FORMAT_VERSION = 1
METRICS, EPISODES, EVALUATIONS = "metrics.jsonl", "episodes.jsonl", "eval.jsonl"
RUN, CONFIG = "run.json", "config.toml"
_PACKAGES = ("kernelsmith", "torch", "triton", "vllm", "torchmonarch", "torchtitan", "transformers")


class RunFolder:
    def __init__(self, config: Config) -> None:
        self._given = config
        self.path = user_path(config.run.output_dir).absolute()
        self.logs, self.model = self.path / "logs", self.path / "model"
        self.checkpoints = Checkpoints(self.path / "checkpoints", config.checkpoint.keep)
        self.kernels = BestKernels(self.path / "kernels")
        self.inputs = Inputs()
        """What the run is made from, once the folder is claimed."""
        self.opened = OpenedFiles()

    @property
    def config(self) -> Config:
        """What the run goes by: as given, with a learning rate that was left unset filled in."""
        begun = self.has_results and (self.path / CONFIG).is_file()
        return with_rate(self._given, self._stored_config() if begun else None)

    @property
    def finished(self) -> bool:
        return self.model.is_dir() and not lengthens(self._stored_config(), self.config)

    @property
    def has_results(self) -> bool:
        return self.model.is_dir() or any(self.log_sizes().values())

    def earlier_inputs(self) -> Inputs | None:
        """Of a run that has results. Of an earlier release's, only the date is known."""
        if not self.has_results:
            return None
        started = datetime.date.fromtimestamp((self.path / RUN).stat().st_mtime)
        return Inputs.read(self.path) or Inputs(date=started, from_start=False)

    def check(self, inputs: Inputs | None = None) -> None:
        """Refuse a folder that holds anything but this same run. Nothing is written, and without
        `inputs` no model is fetched."""
        shown = self._given.run.output_dir
        require_no_file_in_the_way("run.output_dir", shown)
        if not any(self.path.glob("[!.]*")):
            return
        try:
            version = read_json(self.path / RUN)["format_version"]
        except (UsageError, KeyError, TypeError):
            raise UsageError(
                f"{shown} already holds files that are not a run. Choose another run.output_dir."
            ) from None
        if version != FORMAT_VERSION:
            raise UsageError(f"{shown} has format {version}, which needs a newer kernelsmith.")
        if not self.has_results:
            return
        config = self.config
        if changed := changes_of_meaning(self._stored_config(), config):
            raise UsageError(
                f"{shown} holds a run with other settings: {'; '.join(changed)}. "
                "Choose another run.output_dir."
            )
        if stored := Inputs.read(self.path):
            changed = stored.changes(inputs or Inputs.of(config, load_tasks(config)))
            changed += listed("the files that its plug-ins read", changed_files(self.path))
        else:
            changed = unrecorded_model_changes(self.path, config.model.name)
        if changed:
            raise UsageError(
                f"{shown} holds a run from before a change in {' and in '.join(changed)}. "
                "Undo that, or choose another run.output_dir."
            )

    @contextmanager
    def claim(self, gpu_names: Sequence[str], inputs: Inputs | None = None) -> Iterator[None]:
        """Create the folder, and keep every other run out of it."""
        with sole_use(self.path), self.opened.watching(self.config):
            self.inputs = inputs or Inputs.of(self.config, load_tasks(self.config))
            self.check(self.inputs)
            if not self.has_results:
                with writing_to(self.path):
                    write_whole(self.path / RUN, json.dumps(_provenance(gpu_names), indent=2))
                    write_whole(self.path / CONFIG, dump_config(self.config))
                    self.inputs.settings = to_tables(self.config)
                    self.inputs.write(self.path)
                    (self.path / OPENED).unlink(missing_ok=True)
            drop_unfinished_line(self.path)
            self.opened.keep_in(self.path, start_of(self.path))
            self.logs.mkdir(exist_ok=True)
            yield

    def go_on(self) -> None:
        """Once the run is sure to, so that a refused resume changes nothing."""
        now, stored = self.inputs, Inputs.read(self.path)
        if longer := lengthens(self._stored_config(), self.config):
            if self.model.is_dir():
                self.model.rename(unused_path(self.path, "model-{}"))
            write_whole(self.path / CONFIG, dump_config(self.config))
        record = stored.model_copy() if stored else now.model_copy(update={"from_start": False})
        if now.evaluates and not record.evaluates:
            record.tasks = now.tasks
        if longer:
            record.settings = to_tables(self.config)
        if record != stored:
            record.write(self.path)

    def append(self, metrics: dict[str, Any], episodes: Sequence[dict[str, Any]]) -> None:
        append_lines(self.path / EPISODES, episodes)
        append_lines(self.path / METRICS, [metrics])

    def append_evaluation(self, summary: dict[str, Any]) -> None:
        append_lines(self.path / EVALUATIONS, [summary])

    def log_sizes(self) -> dict[str, int]:
        paths = (self.path / name for name in (METRICS, EPISODES, EVALUATIONS))
        return {path.name: path.stat().st_size if path.exists() else 0 for path in paths}

    def rewind(self, sizes: dict[str, int]) -> None:
        """Take the logs back to a checkpoint. What came after it is moved to logs/."""
        for name, size in self.log_sizes().items():
            wanted = sizes.get(name, 0)
            if size > wanted:
                with (self.path / name).open("r+b") as file:
                    file.seek(wanted)
                    with unused_path(self.logs, f"undone-{{}}-{name}").open("wb") as undone:
                        shutil.copyfileobj(file, undone)
                    file.truncate(wanted)

    def _stored_config(self) -> Config:
        return recorded_config(self.path)


def start_of(run: Path) -> int:
    return (run / RUN).stat().st_mtime_ns


def recorded_config(folder: Path) -> Config:
    """What a run or a warm start was made with. Only the first release has no record of that."""
    inputs = Inputs.read(folder)
    if not (inputs and inputs.settings):
        return load_config(folder / CONFIG)
    try:
        return from_tables(inputs.settings)
    except UsageError as error:
        raise UsageError(f"{folder / INPUTS}: {error}") from None


def config_as_moved(folder: Path) -> Config:
    """As recorded, with the sources where config.toml says they are now. Check their content."""
    then, now = recorded_config(folder), load_config(folder / CONFIG)
    tasks = replace(then.tasks, sources=now.tasks.sources)
    return replace(then, tasks=tasks, eval=replace(then.eval, sources=now.eval.sources))


def unrecorded_model_changes(run: Path, model: str) -> list[str]:
    """In a folder of the first release, which has no record but samples of the weights."""
    about = read_json(run / RUN) if (run / RUN).is_file() else None
    then = about.get("initial_weights") if isinstance(about, dict) else None
    return (
        ["its model (the weights)"] if then and sampled_weights(model) not in (None, then) else []
    )


def _provenance(gpu_names: Sequence[str]) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        if found := next(iter(metadata.distributions(name=package)), None):
            versions[package] = found.version
    hardware = {"gpus": list(gpu_names), "cpu_cores": os.cpu_count(), "system": platform.platform()}
    return {"format_version": FORMAT_VERSION, "versions": versions, "hardware": hardware}
