"""`rl optimize` as a job: survey each subject, find its kernels, and prove it."""

import contextlib
import functools
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rl.config.root import Config
from rl.config.scoring import BASELINES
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
from rl.sandbox.confine import require_sandbox
from rl.scoring.guard.writing import with_guard
from rl.teacher import solve
from rl.workflows.optimize.journal import Journal
from rl.workflows.optimize.machine import Machine, side_by_side
from rl.workflows.optimize.page import write_page
from rl.workflows.optimize.parents import Parents
from rl.workflows.optimize.pieces import TEACHER, Found, Piece
from rl.workflows.optimize.proof import Trial, compile_ahead, parts_of, trials_of, write_best
from rl.workflows.optimize.report import in_words, keeps_up, report_of, seconds_beside
from rl.workflows.optimize.searching import search, verify
from rl.workflows.optimize.subjects import Subject
from rl.workflows.optimize.survey import NoGraph, Survey, survey, time_fragments

_UNFINISHED = "search/unfinished"
_PIECES_PER_PROCESS = 5
_NO_GAIN = "The teacher's kernel was not judged, as PyTorch is faster here or around it."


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
    """Whether any kernel was correct."""
    # The Scorer is to judge kernels, whatever the config trains on.
    config = replace(config, tasks=replace(config.tasks, factory=None))
    job = Job(config, folder, len(subjects) > 1, progress)
    if config.optimize.samples:
        outcomes = job.searched(subjects, logs)
    else:
        outcomes = job.for_each(job.taught, subjects)
    if not outcomes:
        raise UsageError("none of the problems can be optimised.")
    (folder / _UNFINISHED).unlink(missing_ok=True)
    if not any(outcomes.values()):
        progress.say("No correct kernel was found.")
    return any(outcomes.values())


@dataclass
class Job:
    """`several` subjects have a folder each."""

    config: Config
    folder: Path
    several: bool
    progress: Progress

    def for_each(self, work: Callable[..., Any], subjects: Sequence[Subject]) -> dict[Subject, Any]:
        return side_by_side(work, subjects, self.progress if self.several else None)

    def taught(self, subject: Subject, machine: Machine) -> bool:
        """With no budget to share, a subject waits for no other, and is done once for all."""
        if report := self._earlier_report(subject):
            self.progress.say(f"{subject.name} was done by an earlier start.")
            return any(each["kernel"] for each in report["fragments"])
        if isinstance(subject.source, Problem):  # The Scorer starts meanwhile.
            machine.judge(_judging(self.config, subject.gpu is None, time_compiled=False))
        surveyed = self._survey(subject, machine)
        assert surveyed
        pieces = pieces_of(surveyed)
        known = [each for each in pieces if each.first]
        config = _judging(self.config, surveyed.blueprint.device == "cpu", time_compiled=False)

        def judged(piece: Piece) -> Found:
            first, pool = [(TEACHER, piece.first or "")], Parents(piece)
            found = verify(pool, first, machine.judge(config))
            if machine.at_once > 1 and any(status == "not_judged" for status, _ in pool.failures):
                raise RunError(f"a kernel was not judged. {found.reason}")
            return found

        found = {each.problem.id: Found(reason=_NO_GAIN) for each in known}
        with _compiling(subject, surveyed, known, self.config, machine):
            if worth := _worth_judging(surveyed, known):
                self.progress.doing(f"verifying {len(worth)} kernels of {subject.name}")
            with ThreadPoolExecutor() as threads:
                found |= zip([x.problem.id for x in worth], threads.map(judged, worth), strict=True)
        return self._finish(subject, surveyed, pieces, found, {}, machine)

    def searched(self, subjects: Sequence[Subject], logs: Path) -> dict[Subject, bool]:
        """One search for all. The best so far are put together after Ctrl-C too."""
        if not (surveys := self.for_each(self._survey, subjects)):
            return {}
        pieces = {
            x: pieces_of(each, len(surveys)) if each else [Piece(x.source, 1 / len(surveys), None)]  # type: ignore[arg-type]
            for x, each in surveys.items()
        }
        distinct = {piece.problem.id: piece for each in pieces.values() for piece in each}
        on_cpu = all(
            x.blueprint.device == "cpu" if x else s.gpu is None for s, x in surveys.items()
        )
        config, saved = _judging(self.config, on_cpu), self.folder / "search"
        found: dict[str, Found] = {}
        stopped: BaseException | None = None
        try:
            if distinct:
                given = list(distinct.values()), found, config, saved, logs, self.progress
                run_interruptibly(search(*given))
        except (KeyboardInterrupt, KernelsmithError) as error:
            if not any(each.verdict for each in found.values()):
                raise
            stopped = error
        figures = Journal(saved).figures

        def finish(subject: Subject, machine: Machine) -> bool:
            if surveyed := surveys[subject]:
                return self._finish(subject, surveyed, pieces[subject], found, figures, machine)
            problem = pieces[subject][0].problem
            if verdict := found[problem.id].verdict:
                with writing_to(file := self._home(subject) / "__init__.py"):
                    file.parent.mkdir(exist_ok=True)
                    write_whole(file, with_guard(problem, verdict))
                self.progress.say(f"{verdict.feedback}\nThe kernel is in {file}.")
            return bool(verdict)

        outcomes = self.for_each(finish, list(surveys))
        if stopped:
            raise stopped
        return outcomes

    def _home(self, subject: Subject) -> Path:
        return self.folder / module_name(subject.name) if self.several else self.folder

    def _earlier_report(self, subject: Subject) -> Any:
        home = self._home(subject)
        with contextlib.suppress(OSError, ValueError):
            text = subject.source.source if isinstance(subject.source, Problem) else None
            if self.several and (not text or text == (home / "problem.py").read_text("utf-8")):
                return json.loads((home / "report.json").read_bytes())
        return None

    def _survey(self, subject: Subject, machine: Machine) -> Survey | None:
        """None where a language model is to write all of it."""
        self.progress.doing(f"cutting {subject.name}")
        asking, found = self.config.optimize.samples > 0, None
        try:
            found = machine.run(survey, subject, asking)
        except NoGraph:
            if not (asking and isinstance(subject.source, Problem)):
                raise
            self.progress.say(f"{subject.name} cannot be cut, so the model is asked for all of it.")
        with writing_to(self.folder):
            (self.folder / "search").mkdir(parents=True, exist_ok=True)
            (self.folder / _UNFINISHED).touch()
        return found

    def _finish(
        self,
        subject: Subject,
        surveyed: Survey,
        pieces: Sequence[Piece],
        found: Mapping[str, Found],
        figures: dict[str, Any],
        machine: Machine,
    ) -> bool:
        self.progress.doing(f"putting {subject.name} together")
        verdicts = {
            x: each.verdict for x, each in found.items() if x in surveyed.costs and each.verdict
        }
        kernels = {
            name: each.code
            for name, each in verdicts.items()
            if each.code and keeps_up(seconds_beside(each, surveyed, name))
        }
        trials, kernels = _proved(subject, surveyed, pieces, kernels, self.config, machine)
        with writing_to(home := self._home(subject)):
            held = write_best(home, surveyed, kernels, trials)
            report = report_of(surveyed, pieces, found, trials, held) | {"search": figures}
            write_page(report, home)
            write_whole(home / "report.json", strict_json(report))  # Last, as it marks the end.
        self.progress.say("\n".join([*in_words(report), f"The package is in {home}."]))
        return bool(verdicts)


def _judging(config: Config, on_cpu: bool, **changes: Any) -> Config:
    """With the Scorer where the model is."""
    changes |= {"device": "cpu", "gpus": ()} if on_cpu else {}
    return replace(config, scorer=replace(config.scorer, **changes))


def _baselines(config: Config) -> list[str]:
    return list(BASELINES)[: 2 + config.optimize.max_autotune if config.scorer.time_compiled else 1]


@contextlib.contextmanager
def _compiling(
    subject: Subject, found: Survey, pieces: Sequence[Piece], config: Config, machine: Machine
) -> Iterator[None]:
    """Times the pieces, and has the compiler fill its caches while the caller goes on."""
    cuts = [each for case in found.blueprint.cases for each in case.cuts.values()]
    graphs, compiles = found.blueprint.fragments(cuts, found.costs), config.scorer.time_compiled
    run = functools.partial(machine.run, among=found.room)

    def time(some: Sequence[Piece]) -> None:
        given = {x.problem.id: (graphs[x.problem.id], x.first) for x in some}
        try:
            found.seconds |= run(time_fragments, subject, found.gpu, given, compiles)
        except KernelsmithError as error:  # The Scorer tells what is wrong with a kernel.
            found.notes.append(f"{', '.join(given)} were not timed, as {error}")

    half = max(1, found.room // 2)
    with ThreadPoolExecutor(half) as ahead, ThreadPoolExecutor(max(1, found.room - half)) as timing:
        # The longest first. With one part, only that is worth a process. A proof tells what fails.
        parts = parts_of(found)[::-1] if found.room > 1 else []
        for baseline in _baselines(config)[:0:-1][: len(parts)]:
            for part in parts:
                ahead.submit(run, compile_ahead, subject, found, part, baseline)
        step, timed = _PIECES_PER_PROCESS, pieces if found.blueprint.device != "cpu" else []
        list(timing.map(time, [timed[at : at + step] for at in range(0, len(timed), step)]))
        yield


def _worth_judging(found: Survey, pieces: Sequence[Piece]) -> list[Piece]:
    """Those that a package could hold, or else the costliest."""
    kept = [x.problem.id for x in pieces if keeps_up(found.seconds.get(x.problem.id, {}))]
    cuts = [each for case in found.blueprint.cases for each in case.cuts_with(kept).values()]
    used = found.blueprint.fragments(cuts, kept).keys() & kept
    return [each for each in pieces if each.problem.id in used] or list(pieces[:1])


def _proved(
    subject: Subject,
    found: Survey,
    pieces: Sequence[Piece],
    kernels: dict[str, str],
    config: Config,
    machine: Machine,
) -> tuple[list[Trial], dict[str, str]]:
    """If a language model's kernels bring the whole down, the teacher's are still put together."""
    firsts = {each.problem.id: (each.first or "").strip() for each in pieces}
    taught = {name: code for name, code in kernels.items() if code.strip() == firsts[name]}
    baselines = _baselines(config)
    if kernels != taught:
        require_sandbox(config.scorer.allow_unconfined)
        try:
            return trials_of(subject, found, kernels, baselines, False, machine), kernels
        except RunError as error:
            found.notes.append(f"The language model's kernels were left out, as {error}")
    return trials_of(subject, found, taught, baselines, True, machine), taught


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
