"""Judges a table's stored replies. It needs no model, and asks only for the verdicts that count."""

import contextlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from rl.config.root import Config
from rl.evaluation.benchmark import TEACHER, Result, half_of
from rl.problem import Problem
from rl.run_folder.kept import UNFIT
from rl.run_folder.progress import Progress
from rl.run_folder.table import Column, Posed, TableFolder
from rl.scoring.extract import extract_code, syntax_error
from rl.scoring.outcome import Refusal
from rl.types import Reply, Verdict
from rl.workflows.kept_verdicts import KeptVerdicts, Submission
from rl.workflows.table.assembly import assembled

Checks = Literal["strict", "kernelbench"]
_Judged = Callable[[Sequence[Submission]], Awaitable[list[Verdict]]]
# A whole network may have a hundred kernels to compile.
_LIMITS, _PATIENCE = ("timeout", "reference_timeout"), 3


@dataclass
class _Piece:
    """What was asked: a fragment, or a problem as a whole."""

    problem: Problem
    offers: list[str]
    """The distinct files among the replies."""
    verdicts: list[Verdict] = field(default_factory=list)
    """Of a fragment's offers, once they have been judged alone."""

    @property
    def kernel(self) -> str | None:
        """The fastest that is right. One that has not been judged alone is left to the whole's."""
        if not self.verdicts:
            return next(iter(self.offers), None)
        right = {
            code: verdict.speedup or 0
            for code, verdict in zip(self.offers, self.verdicts, strict=True)
            if verdict.status == "correct" or UNFIT in verdict.details
        }
        return max(right, key=right.__getitem__, default=None)

    @property
    def doubt(self) -> Verdict | None:
        return next((each for each in self.verdicts if each.status == "not_judged"), None)

    @property
    def failed(self) -> bool:
        return not (self.kernel or self.doubt)


@dataclass
class _Attempt:
    """Of one row, in one column, at one problem."""

    posed: Posed
    row: str
    column: Column
    pieces: list[_Piece]
    too_long: bool = False

    def next_fragment(self, checks: Checks) -> _Piece | None:
        lost = checks == "strict" and any(each.failed for each in self.pieces)
        if lost or self.column != "fragments":
            return None
        return next((each for each in self.pieces if each.offers and not each.verdicts), None)

    def whole(self, checks: Checks) -> Submission | Verdict:
        """What to judge, or the verdict where that is known already."""
        kernels = {each.problem.id: each.kernel for each in self.pieces if each.kernel}
        doubts = [each.doubt for each in self.pieces if each.doubt and not each.kernel]
        if kernels and self.column == "raw":
            return self.posed.problem, kernels[self.posed.problem.id]
        # KernelBench lets PyTorch do a part of the work.
        if kernels and (len(kernels) == len(self.pieces) or checks == "kernelbench"):
            parts = self.posed.parts[self.column]
            return parts.problem, assembled(parts, kernels)
        failed = [each for each in self.pieces if each.failed]
        if doubts and not failed:
            return doubts[0]
        cause = self.posed.fault or "It has no fragment."
        if failed:
            said = "".join(f" {each.feedback}" for each in failed[0].verdicts[:1])
            cause = f"{failed[0].problem.id} has no kernel.{said}"
        return Verdict("no_code", 0.0, cause, details={"too_long": True} if self.too_long else {})


async def judge(
    folder: TableFolder, config: Config, gpus: Sequence[int], progress: Progress
) -> AsyncGenerator[tuple[list[Result], int], None]:
    """Whole cells as they are done, each time with the number of results that are still to come.

    The strict checks are first, the problems in the plan's order, and of the columns the fragments.
    """

    @contextlib.contextmanager
    def scorer(checks: Checks, what: str, *, whole: bool) -> Iterator[_Judged]:
        limits = {key: getattr(config.scorer, key) * _PATIENCE for key in _LIMITS if whole}
        settings = replace(config, scorer=replace(config.scorer, checks=checks, **limits))
        what = f"judging {what} by the {checks} checks"
        verdicts = KeptVerdicts(settings, gpus, folder.verdicts, time_compiled=whole)
        with contextlib.closing(verdicts):
            yield lambda work: verdicts.of(work, lambda done: progress.doing(f"{what}: {done}"))

    blocks: dict[tuple[int, str], list[_Attempt]] = defaultdict(list)
    for each in _attempts(folder):
        blocks[each.posed.problem.level, half_of(each.posed.problem)].append(each)
    left = len(get_args(Checks)) * sum(map(len, blocks.values()))
    for checks in get_args(Checks):
        for (level, half), attempts in blocks.items():
            name = f"level {level}'s {half} problems"
            with scorer("strict", f"the fragments of {name}", whole=False) as judged:
                await _judge_fragments(attempts, checks, judged)
            # The columns share a problem's study and baselines.
            with scorer(checks, name, whole=True) as judged:
                for column in reversed(get_args(Column)):
                    own = [each for each in attempts if each.column == column]
                    left -= len(own)
                    yield await _judge_wholes(own, checks, judged), left


async def _judge_fragments(attempts: Sequence[_Attempt], checks: Checks, judged: _Judged) -> None:
    """One of each attempt at a time, as under the strict checks the first that fails settles it."""
    while pieces := [piece for each in attempts if (piece := each.next_fragment(checks))]:
        # A fragment's replies lie together, so that they share its trials.
        pieces.sort(key=lambda each: each.problem.id)
        found = iter(await judged([(x.problem, code) for x in pieces for code in x.offers]))
        for piece in pieces:
            piece.verdicts = [next(found) for _ in piece.offers]


async def _judge_wholes(
    attempts: Sequence[_Attempt], checks: Checks, judged: _Judged
) -> list[Result]:
    wholes = [each.whole(checks) for each in attempts]
    work = {at: each for at, each in enumerate(wholes) if isinstance(each, tuple)}
    found = dict(zip(work, await judged([*work.values()]), strict=True))
    # Cores that were busy compiling can spoil a time.
    spoiled = [at for at in work if found[at].spoiled]
    found |= zip(spoiled, await judged([work[at] for at in spoiled]), strict=True)
    verdicts = (
        replace(found[at], code=each[1]) if isinstance(each, tuple) else each
        for at, each in enumerate(wholes)
    )
    return [
        Result(checks, each.row, each.column, each.posed.problem, verdict)
        for each, verdict in zip(attempts, verdicts, strict=True)
    ]


def _attempts(folder: TableFolder) -> Iterator[_Attempt]:
    plan = folder.plan
    for posed in map(folder.posed, plan.problems):
        for column in get_args(Column):
            asked, count = posed.asked(column), plan.replies_in(column)
            for row in plan.rows:
                replies = [folder.replies_to(row, each, count) for each in asked]
                pieces = list(map(_Piece, asked, map(_files, asked, replies)))
                yield _Attempt(posed, row.name, column, pieces, not all(replies))
            if column != "raw":
                kernels = posed.parts[column].teacher if asked else []
                pieces = list(map(_Piece, asked, ([x] if x else [] for x in kernels)))
                yield _Attempt(posed, TEACHER, column, pieces)


def _files(problem: Problem, replies: Sequence[Reply]) -> list[str]:
    found = []
    for reply in replies:
        with contextlib.suppress(Refusal):
            found.append(extract_code(reply, problem.scaffold))
    return [code for code in dict.fromkeys(found) if not syntax_error(code)]
