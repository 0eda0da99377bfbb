"""Reads a run's folder, which may be unfinished."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from rl.errors import UsageError
from rl.report.digest import EpisodeDigest
from rl.run_folder.episodes import EpisodeRecord
from rl.run_folder.folder import CONFIG, EPISODES, EVALUATIONS, FORMAT_VERSION, METRICS, RUN
from rl.run_folder.records import (
    FAILURE,
    PROMPT,
    ChatRecord,
    EvalRecord,
    FailureRecord,
    LevelRecord,
    MetricsRecord,
    PromptRecord,
    ValidationRecord,
)
from rl.run_folder.stored_lines import Record, read_records
from rl.run_folder.warm_start import LESSONS, VALIDATION, WARM_START
from rl.text_files import read_json, read_toml

HELD_OUT = "held-out problems"


@dataclass
class ReportedRun:
    name: str
    provenance: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """By dotted key, as `provenance` is."""
    metrics: dict[int, dict[str, float]] = field(default_factory=dict)
    evaluations: dict[int, dict[str, LevelRecord]] = field(default_factory=dict)
    evaluated_speeds: dict[int, tuple[float, float, float]] = field(default_factory=dict)
    evaluation_ends: list[EvalRecord] = field(default_factory=list)
    """The first, and the last if there is another."""
    warm_start: bool = False
    validation: list[ValidationRecord] = field(default_factory=list)
    prompt: PromptRecord | None = None
    failure: str | None = None
    episodes: EpisodeDigest = field(default_factory=EpisodeDigest)
    notes: list[str] = field(default_factory=list)
    """What the reader of the page should know is missing."""

    @property
    def evaluated_problems(self) -> dict[str, int]:
        """How many each level had when it was last evaluated."""
        evaluations = (levels for _, levels in sorted(self.evaluations.items()))
        return {level: each.problems for levels in evaluations for level, each in levels.items()}

    @property
    def evaluated_on(self) -> str:
        """Only the run's own check of the problems' content makes them held out."""
        counts = [each.trained_on for each in self.evaluation_ends]
        if set(counts) == {0}:
            return HELD_OUT
        shared = max(filter(None, counts), default=0)
        if 0 < shared < self.evaluated_problems.get("all", 0):
            return f"problems of which it trained on {shared:,}"
        sets = [self.settings.get(f"eval.{key}") for key in ("sources", "ids", "share")]
        if shared or (self.settings and not any(sets)):
            return "problems that it trained on"
        if any(each.problems.keys() & self.episodes.problems for each in self.evaluation_ends):
            return "problems with the ids of some that it trained on"
        return "problems that it may have trained on"

    @property
    def first_comparable_step(self) -> int:
        """With a curriculum, earlier steps met easier problems than the last ones did."""
        levels = [each for each in self.curve("curriculum/level") if each[1] is not None]
        opened = next((step for step, level in levels if level == levels[-1][1]), 0)
        if not levels or opened == levels[0][0]:
            return 0
        # Problems are drawn ahead, so those of a new level come a few steps later.
        return min(opened + 1 + int(self.number("rollouts.max_staleness")), levels[-1][0])

    @property
    def had_no_gradient(self) -> bool:
        return bool(self.metrics) and not any(self.values("grad_norm"))

    def number(self, setting: str) -> float:
        """0 for one that is unset, or is no number that a run could have had."""
        value = self.settings.get(setting)
        return value if isinstance(value, int | float) and 0 < value < 1e15 else 0

    def values(self, key: str, since: int = 0) -> list[float]:
        return [value for step, value in self.curve(key) if value is not None and step >= since]

    def curve(self, key: str) -> list[tuple[int, float | None]]:
        return [(step, values.get(key)) for step, values in sorted(self.metrics.items())]


def read_run(folder: Path, name: str) -> ReportedRun:
    if not folder.is_dir():
        fault = "is a file. Give a run's folder" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {fault}.")
    marks = (RUN, WARM_START, METRICS, EPISODES, EVALUATIONS)
    if not any((folder / file).exists() for file in marks):
        raise UsageError(f"{folder} is not a run's folder: it has no run.json and no {METRICS}.")
    run = ReportedRun(name, warm_start=(folder / WARM_START).exists())
    if not run.warm_start:
        run.provenance = _table(folder / RUN, run)
    version = run.provenance.pop("format_version", FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION + 1):
        raise UsageError(f"{folder} has format {version}, which needs a newer kernelsmith.")
    run.settings = _table(folder / CONFIG, run)
    run.metrics = {line.step: line.numbers() for line in _log(folder / METRICS, MetricsRecord, run)}
    (_read_warm_start if run.warm_start else _read_training)(folder, run)
    failure = _single(folder / FAILURE, FailureRecord, run)
    if failure and failure.steps == len(run.metrics):
        run.failure = failure.message
    return run


def _read_training(folder: Path, run: ReportedRun) -> None:
    for episode in _log(folder / EPISODES, EpisodeRecord, run):
        run.episodes.add(episode)
    if (folder / EVALUATIONS).exists():
        for line in _log(folder / EVALUATIONS, EvalRecord, run):
            run.evaluations[line.step] = line.levels
            run.evaluation_ends[1:] = [line]
            if line.speed:
                run.evaluated_speeds[line.step] = line.speed
    run.prompt = _single(folder / PROMPT, PromptRecord, run)
    run.notes.extend(_gaps(run))


def _read_warm_start(folder: Path, run: ReportedRun) -> None:
    if _table(folder / WARM_START, run).get("finished") is False:
        run.notes.append("The warm start has not finished.")
    if (folder / VALIDATION).exists():
        run.validation = list(_log(folder / VALIDATION, ValidationRecord, run))
    if (folder / LESSONS).exists():
        for chat in islice(_log(folder / LESSONS, ChatRecord, run), 1):
            text = "\n\n".join(f"[{each.role}]\n{each.text}" for each in chat.messages)
            run.prompt = PromptRecord(format_version=1, task=f"{LESSONS}, line 1", text=text)


def _single(path: Path, kind: type[Record], run: ReportedRun) -> Record | None:
    """A file of one line, which the page can do without."""
    try:
        return next(_log(path, kind, run), None) if path.exists() else None
    except UsageError as error:
        run.notes.append(str(error))
        return None


def _log(path: Path, kind: type[Record], run: ReportedRun) -> Iterator[Record]:
    if not path.exists() or not path.stat().st_size:
        run.notes.append(f"{path.name} is {'empty' if path.exists() else 'missing'}.")
        return
    for _, record in read_records(path, kind, run.notes.append):
        yield record


def _table(path: Path, run: ReportedRun) -> dict[str, Any]:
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


def _gaps(run: ReportedRun) -> Iterator[str]:
    done, planned = max(run.metrics, default=0), run.settings.get("run.steps")
    if isinstance(planned, int) and done < planned:
        yield f"The run has done {done} of its {planned} steps."
    if done and (latest := max(run.episodes.endings, default=done)) != done:
        yield f"{EPISODES} ends at step {latest}, and {METRICS} at step {done}."
    if faults := sum(value or 0 for _, value in run.curve("verdicts/scorer_faults")):
        yield f"Episodes left out because the Scorer itself failed: {faults:.0f}."
