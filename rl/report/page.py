"""Puts the page together. It has no script and loads nothing."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from rl.config.scoring import BASELINES
from rl.errors import UsageError
from rl.paths import writing_to
from rl.report import curves, diagnosis, listings, maps, shapes, summary
from rl.report.copies import KnownCode, NearCopy, prompt_examples, solutions_in
from rl.report.run import ReportedRun, read_run
from rl.run_folder.durable import write_whole
from rl.scoring.stored_timings import timings_in
from rl.terminal import printable


def write_report(runs: Sequence[Path], target: Path, known: Sequence[Path] = ()) -> list[str]:
    """Returns the page's notes on what is missing from the runs, and the faults that it names.

    `known` are chat-format JSONL files of solutions that the model was taught.
    """
    if not 1 <= len(runs) <= len(curves.COLOURS):
        raise UsageError(f"a report shows 1 to {len(curves.COLOURS)} runs, not {len(runs)}.")
    if target.suffix.lower() not in (".html", ".htm") or target.is_dir():
        raise UsageError(f"{target}: the report must be a file whose name ends in .html.")
    known_code = KnownCode(chain(prompt_examples(), *map(solutions_in, known)))
    read = [read_run(folder, name) for folder, name in zip(runs, _names(runs), strict=True)]
    diagnoses = [diagnosis.diagnose(run) for run in read]
    page = _render(read, diagnoses, known_code, [path.name for path in known])
    with writing_to(target):
        if not _may_replace(target):
            raise UsageError(
                f"{target} is not a page of kernelsmith's. Move it, or give another --output."
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        write_whole(target, page)
    return [
        f"{run.name}: {remark}"
        for run, found in zip(read, diagnoses, strict=True)
        for remark in [*run.notes, *(f"{each.title}." for each in found.findings)]
    ]


def _may_replace(target: Path) -> bool:
    if not target.is_file():
        return True
    with target.open("rb") as file:
        head = file.read(1 << 16)
    return not head or " · kernelsmith</title>".encode() in head


def _names(folders: Sequence[Path]) -> list[str]:
    """As few of each path's last parts as tell the runs apart."""
    paths = [folder.resolve() for folder in folders]
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = [str(Path(*path.parts[-depth:])) for path in paths]
        if len(set(names)) == len(names):
            return names
    raise UsageError(f"{max(paths, key=paths.count)} is given twice.")


def _render(
    runs: Sequence[ReportedRun],
    diagnoses: Sequence[diagnosis.Diagnosis],
    known_code: KnownCode,
    known_files: Sequence[str],
) -> str:
    tasks = sorted({task for run in runs for task in run.episodes.problems})
    settings = summary.settings(runs)
    template = _environment().get_template("page.html")
    return template.render(
        runs=runs,
        diagnoses=diagnoses,
        colours=curves.COLOURS,
        headline=summary.headline(runs),
        settings=settings,
        differences=summary.differences(settings),
        evaluations=curves.evaluation_charts(runs),
        training=curves.training_charts(runs) + curves.time_charts(runs),
        verdicts=curves.verdict_charts(runs),
        statuses=curves.status_colours(runs),
        speed=curves.speed_charts(runs),
        maps=maps.speed_maps(runs),
        shapes=shapes.shape_chart(runs),
        anchors={task: f"problem-{number}" for number, task in enumerate(tasks)},
        copies={run.name: _near_copies(run, known_code) for run in runs},
        known_files=known_files,
        has_code=any(
            each.best.turn.verdict.code for run in runs for each in run.episodes.problems.values()
        ),
    )


def _near_copies(run: ReportedRun, known_code: KnownCode) -> dict[str, NearCopy]:
    return {
        task: copy
        for task, problem in run.episodes.problems.items()
        if problem.best.correct
        and (code := problem.best.turn.verdict.code)
        and (copy := known_code.near_copy(code))
    }


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        clipped=listings.clipped,
        highlighted=listings.highlighted,
        side=shapes.side_of,
        timings=lambda verdict: timings_in(verdict.details),
    )
    environment.globals.update(
        baselines=BASELINES, highlighting_styles=listings.highlighting_styles
    )
    return environment


def _visible(value: Any) -> Any:
    """Marks that reorder or hide text would make code read otherwise than it runs."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
