"""A run's folder: claiming it, and the logs that grow in it."""

import fcntl
import json
import os
import platform
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import Any

from rl.config.files import dump_config, load_config
from rl.config.resuming import changes_of_meaning, lengthens
from rl.config.root import Config
from rl.errors import UsageError
from rl.models.hub import fingerprint
from rl.paths import require_no_file_in_the_way, user_path, writing_to
from rl.reporting.best_kernels import BestKernels
from rl.reporting.checkpoints import Checkpoints
from rl.reporting.durable import append_lines, unused_path, write_whole

FORMAT_VERSION = 1
METRICS, EPISODES, EVALUATIONS = "metrics.jsonl", "episodes.jsonl", "eval.jsonl"
_PACKAGES = ("kernelsmith", "torch", "triton", "vllm", "torchmonarch", "torchtitan", "transformers")


class RunFolder:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.path = user_path(config.run.output_dir).absolute()
        self.logs, self.model = self.path / "logs", self.path / "model"
        self.checkpoints = Checkpoints(self.path / "checkpoints", config.checkpoint.keep)
        self._kernels = BestKernels(self.path / "kernels")

    @property
    def finished(self) -> bool:
        return self.model.is_dir() and not lengthens(self._stored_config(), self._config)

    def check(self) -> None:
        """Refuse a folder that holds anything but this same run. Nothing is written."""
        shown = self._config.run.output_dir
        require_no_file_in_the_way("run.output_dir", shown)
        if not any(self.path.glob("[!.]*")):
            return
        try:
            record = json.loads((self.path / "run.json").read_text())
            version = record["format_version"]
        except (OSError, ValueError, KeyError, TypeError):
            raise UsageError(
                f"{shown} already holds files that are not a run. Choose another run.output_dir."
            ) from None
        if version != FORMAT_VERSION:
            raise UsageError(f"{shown} has format {version}, which needs a newer kernelsmith.")
        if not self._has_results():
            return
        if changed := changes_of_meaning(self._stored_config(), self._config):
            raise UsageError(
                f"{shown} holds a run with other settings: {'; '.join(changed)}. "
                "Choose another run.output_dir."
            )
        model = self._config.model.name
        then, now = record.get("initial_weights"), fingerprint(model)
        if then and now and then != now:
            raise UsageError(
                f"{shown} began from other weights than {model} now holds. "
                "Choose another run.output_dir."
            )

    @contextmanager
    def claim(self, gpu_names: Sequence[str]) -> Iterator[None]:
        """Create the folder, and keep every other run out of it."""
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("a")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"another run is using {self.path}.") from None
            self.check()
            if not self._has_results():
                weights = {"initial_weights": fingerprint(self._config.model.name)}
                record = json.dumps(_provenance(gpu_names) | weights, indent=2)
                write_whole(self.path / "run.json", record)
                write_whole(self.path / "config.toml", dump_config(self._config))
            self.logs.mkdir(exist_ok=True)
            yield

    def lengthen_if_asked(self) -> None:
        """Once the run is sure to go on, so that a refused resume changes nothing."""
        if lengthens(self._stored_config(), self._config):
            if self.model.is_dir():
                self.model.rename(unused_path(self.path, "model-{}"))
            write_whole(self.path / "config.toml", dump_config(self._config))

    def append(self, metrics: dict[str, Any], episodes: Sequence[dict[str, Any]]) -> None:
        append_lines(self.path / EPISODES, episodes)
        append_lines(self.path / METRICS, [metrics])
        for record in episodes:
            self._kernels.consider(record)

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

    def _has_results(self) -> bool:
        return self.model.is_dir() or any(self.log_sizes().values())

    def _stored_config(self) -> Config:
        return load_config(self.path / "config.toml")


def _provenance(gpu_names: Sequence[str]) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        if found := next(iter(metadata.distributions(name=package)), None):
            versions[package] = found.version
    hardware = {"gpus": list(gpu_names), "cpu_cores": os.cpu_count(), "system": platform.platform()}
    return {"format_version": FORMAT_VERSION, "versions": versions, "hardware": hardware}
