"""`rl optimize` as a job: survey each subject, search once for all, and prove each."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl.config.root import Config
from rl.errors import KernelsmithError, RunError, UsageError
from rl.forms.cards import ANY_CARD, CARDS
from rl.graphs.cutting import as_problem
from rl.interrupts import run_interruptibly
from rl.paths import user_path, writing_to
from rl.problem import Problem
from rl.run_folder.best_kernels import module_name
from rl.run_folder.durable import write_whole
from rl.run_folder.progress import Progress
from rl.run_folder.strict_json import strict_json
from rl.scoring.guard.writing import with_guard
from rl.scoring.sandbox.confine import require_sandbox
from rl.teacher import solve
from rl.workflows.optimize.apart import apart
from rl.workflows.optimize.journal import Journal
from rl.workflows.optimize.page import write_page
from rl.workflows.optimize.pieces import Found, Piece
from rl.workflows.optimize.proof import Trial, put_together
from rl.workflows.optimize.report import in_words, keeps_up, report_of
from rl.workflows.optimize.searching import search
from rl.workflows.optimize.subjects import Subject
from rl.workflows.optimize.survey import NoGraph, Survey, survey

_UNFINISHED = "search/unfinished"


def output_folder(wanted: str | None, name: str) -> Path:
    """A new or empty folder, or that of a job that was cut short."""
    # A package is imported as a file of that name would be.
    folder = user_path((wanted or f"{module_name(name)}_kernel").removesuffix(".py"))
    taken = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    if (taken and not (folder / _UNFINISHED).exists()) or not folder.parent.is_dir():
        raise UsageError(
            f"{folder} exists, or its folder does not. Choose another optimize.output."
        )
    if Path(f"{folder}.py").exists():
        raise UsageError(
            f"a package {folder} would hide {folder}.py. Choose another optimize.output."
        )
    with writing_to(folder):
        tempfile.TemporaryFile(dir=folder if folder.exists() else folder.parent).close()
    return folder


def optimize(
    subjects: Sequence[Subject], config: Config, folder: Path, logs: Path, progress: Progress
) -> bool:
    """Whether any kernel was correct. The best so far are put together after Ctrl-C too."""
    surveys: dict[Subject, Survey] = {}
    uncut: dict[Subject, Piece] = {}
    for subject in subjects:
        progress.doing(f"cutting {subject.name}")
        with _reported(subject, len(subjects) > 1, progress):
            try:
                surveys[subject] = apart(survey, subject, config.optimize.samples > 0)
            except NoGraph:
                if not (config.optimize.samples and isinstance(subject.source, Problem)):
                    raise
                progress.say(f"{subject.name} cannot be cut, so the model is asked for all of it.")
                uncut[subject] = Piece(subject.source, 1 / len(subjects), None)
    if not surveys and not uncut:
        raise UsageError("none of the problems can be optimised.")
    pieces = {subject: pieces_of(each, len(surveys)) for subject, each in surveys.items()}
    distinct = {piece.problem.id: piece for each in pieces.values() for piece in each}
    distinct |= {piece.problem.id: piece for piece in uncut.values()}
    with writing_to(folder):
        (folder / "search").mkdir(parents=True, exist_ok=True)
        (folder / _UNFINISHED).touch()
    # The Scorer is to judge kernels, whatever the config trains on, and where the model is.
    config = replace(config, tasks=replace(config.tasks, factory=None))
    on_cpu = [each.blueprint.device == "cpu" for each in surveys.values()]
    if all(on_cpu + [subject.gpu is None for subject in uncut]):
        config = replace(config, scorer=replace(config.scorer, device="cpu", gpus=()))
    found: dict[str, Found] = {}
    figures: dict[str, Any] = {}
    stopped: BaseException | None = None
    try:
        if distinct:
            searching = search(
                list(distinct.values()), found, config, folder / "search", logs, progress
            )
            figures = run_interruptibly(searching)
    except (KeyboardInterrupt, KernelsmithError) as error:
        if not any(each.verdict for each in found.values()):
            raise
        stopped, figures = error, Journal(folder / "search").figures
    verdicts = {name: each.verdict for name, each in found.items() if each.verdict}
    kernels = {name: each.code for name, each in verdicts.items() if each.code and keeps_up(each)}
    homes = {x: folder / module_name(x.name) if len(subjects) > 1 else folder for x in subjects}
    for subject, piece in uncut.items():
        if verdict := verdicts.get(piece.problem.id):
            with writing_to(home := homes[subject]):
                home.mkdir(exist_ok=True)
                write_whole(home / "__init__.py", with_guard(piece.problem, verdict))
            progress.say(f"{verdict.feedback}\nThe kernel is in {home / '__init__.py'}.")
    for subject, surveyed in surveys.items():
        progress.doing(f"putting {subject.name} together")
        home = homes[subject]
        with _reported(subject, len(subjects) > 1, progress), writing_to(home):
            trials, held = _proved(subject, surveyed, pieces[subject], kernels, home, config)
            report = report_of(surveyed, pieces[subject], found, trials, held) | {"search": figures}
            write_whole(home / "report.json", strict_json(report))
            write_page(report, home)
            progress.say("\n".join([*in_words(report), f"The package is in {home}."]))
    if stopped:
        raise stopped
    (folder / _UNFINISHED).unlink()
    if not verdicts:
        progress.say("No correct kernel was found.")
    return bool(verdicts)


def _proved(
    subject: Subject,
    found: Survey,
    pieces: Sequence[Piece],
    kernels: dict[str, str],
    home: Path,
    config: Config,
) -> tuple[list[Trial], list[str]]:
    """If a language model's kernels bring the whole down, the teacher's are still put together."""
    firsts = {each.problem.id: (each.first or "").strip() for each in pieces}
    own = {name: code for name, code in kernels.items() if name in firsts}
    taught = {name: code for name, code in own.items() if code.strip() == firsts[name]}
    autotune = config.optimize.max_autotune
    if own != taught:
        require_sandbox(config.scorer.allow_unconfined)
        try:
            return put_together(subject, found, own, home, autotune, trusted=False)
        except RunError as error:
            found.notes.append(f"The language model's kernels were left out, as {error}")
    return put_together(subject, found, taught, home, autotune, trusted=True)


def pieces_of(found: Survey, among: int = 1) -> list[Piece]:
    """The costliest first. Their shares add up to one part `among` so many."""
    cuts = [cut for case in found.blueprint.cases for cut in case.cuts.values()]
    card = next((each for name, each in CARDS.items() if name in found.blueprint.device), ANY_CARD)
    total = among * sum(found.costs.values())
    pieces = [
        Piece(
            as_problem(name, fragment, found.blueprint.allow_tf32),
            found.costs[name] / total,
            solve(fragment, found.blueprint.allow_tf32, card),
        )
        for name, fragment in found.blueprint.fragments(cuts, found.costs).items()
    ]
    return sorted(pieces, key=lambda piece: -piece.share)


@contextlib.contextmanager
def _reported(subject: Subject, one_of_many: bool, progress: Progress) -> Iterator[None]:
    try:
        yield
    except KernelsmithError as error:
        if not one_of_many:
            raise
        progress.warn(f"skipping {subject.name}: {error}")
