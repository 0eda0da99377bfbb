"""Reads a run's folder, which may be unfinished."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl.errors import UsageError
from rl.reporting.episodes import EpisodeRecord
from rl.reporting.report.digest import EpisodeDigest
from rl.reporting.report.records import (
    EvalRecord,
    LevelRecord,
    MetricsRecord,
)
from rl.reporting.run_folder import EPISODES, EVALUATIONS, FORMAT_VERSION, METRICS
from rl.reporting.stored_lines import Record, read_records
from rl.text_files import read_json, read_toml


@dataclass
class Run:
    name: str
    provenance: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """By dotted key, as `provenance` is."""
    metrics: dict[int, dict[str, float]] = field(default_factory=dict)
    evaluations: dict[int, dict[str, LevelRecord]] = field(default_factory=dict)
    episodes: EpisodeDigest = field(default_factory=EpisodeDigest)
    notes: list[str] = field(default_factory=list)
    """What the reader of the page should know is missing."""

    @property
    def evaluated_problems(self) -> dict[str, int]:
        """How many each level had when it was last evaluated."""
        evaluations = (levels for _, levels in sorted(self.evaluations.items()))
        return {level: each.problems for levels in evaluations for level, each in levels.items()}

    def curve(self, key: str) -> list[tuple[int, float | None]]:
        return [(step, values.get(key)) for step, values in sorted(self.metrics.items())]


def read_run(folder: Path, name: str) -> Run:
    if not folder.is_dir():
        fault = "is a file. Give a run's folder" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {fault}.")
    if not any((folder / file).exists() for file in ("run.json", METRICS, EPISODES, EVALUATIONS)):
        raise UsageError(f"{folder} is not a run's folder: it has no run.json and no {METRICS}.")
    run = Run(name)
    run.provenance = _table(folder / "run.json", run)
    version = run.provenance.pop("format_version", FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION + 1):
        raise UsageError(f"{folder} has format {version}, which needs a newer kernelsmith.")
    run.settings = _table(folder / "config.toml", run)
    run.metrics = {line.step: line.numbers() for line in _log(folder / METRICS, MetricsRecord, run)}
    for episode in _log(folder / EPISODES, EpisodeRecord, run):
        run.episodes.add(episode)
    if (folder / EVALUATIONS).exists():
        lines = _log(folder / EVALUATIONS, EvalRecord, run)
        run.evaluations = {line.step: line.levels for line in lines}
    run.notes.extend(_gaps(run))
    return run


def _log(path: Path, kind: type[Record], run: Run) -> Iterator[Record]:
    if not path.exists() or not path.stat().st_size:
        run.notes.append(f"{path.name} is {'empty' if path.exists() else 'missing'}.")
        return
    for _, record in read_records(path, kind, run.notes.append):
        yield record


def _table(path: Path, run: Run) -> dict[str, Any]:
    """Not checked against today's settings, so that a run of any version can be shown."""
    try:
        table = read_json(path) if path.suffix == ".json" else read_toml(path)
        if isinstance(table, dict):
            return dict(_dotted(table))
        fault = "it is not an object"
    except UsageError as error:
        fault = str(error).removeprefix(str(path)).strip(" ,:.").removeprefix("cannot be read: ")
    run.notes.append(f"{path.name} could not be read: {fault}.")
    return {}


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _gaps(run: Run) -> Iterator[str]:
    done, planned = max(run.metrics, default=0), run.settings.get("run.steps")
    if isinstance(planned, int) and done < planned:
        yield f"The run has done {done} of its {planned} steps."
    if done and (latest := max(run.episodes.endings, default=done)) != done:
        yield f"{EPISODES} ends at step {latest}, and {METRICS} at step {done}."
    if faults := sum(value or 0 for _, value in run.curve("verdicts/scorer_faults")):
        yield f"Episodes left out because the Scorer itself failed: {faults:.0f}."
