"""Judges a table's stored replies. It needs no model, and asks only for the verdicts that count."""

import contextlib
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from rl.config.root import Config
from rl.config.scoring import ScorerConfig
from rl.evaluation.benchmark import TEACHER, Left, Result, half_of, without_empty_passes
from rl.problem import Problem
from rl.run_folder.kept import UNFIT, key_of, lasts
from rl.run_folder.progress import Progress
from rl.run_folder.table import Column, Posed, TableFolder
from rl.scoring.extract import extract_code, syntax_error
from rl.scoring.outcome import Refusal
from rl.types import Reply, Verdict
from rl.workflows.kept_verdicts import KeptVerdicts, Submission
from rl.workflows.table.assembly import assembled

Checks = Literal["strict", "kernelbench"]
# A level, and one of its halves.
_Block = tuple[int, str]
_Judged = Callable[[Sequence[Submission]], Awaitable[list[Verdict]]]
_PATIENCE = 6
# Of kernels that are equally fast, the one whose time was luckiest must not be the one that counts.
_PLAINLY_FASTER = 1.03
# An untrained model writes thousands of files with none of these, and each would take a GPU's turn.
_LANGUAGES = re.compile("triton|_compile_kernel|cpp_extension")


@dataclass
class _Piece:
    """What was asked: a fragment, or a problem as a whole."""

    problem: Problem
    offers: list[str]
    """The distinct files among the replies."""
    verdicts: list[Verdict] = field(default_factory=list)
    """Of a fragment's offers, once each has been judged."""

    @property
    def kernel(self) -> str | None:
        """The fastest that is right. One that has no verdict yet is left to the whole's."""
        if not self.verdicts:
            return next(iter(self.offers), None)
        right = {
            code: verdict.speedup or 0
            for code, verdict in zip(self.offers, self.verdicts, strict=True)
            if verdict.status == "correct" or UNFIT in verdict.details
        }
        fastest = max(right.values(), default=0)
        return next((code for code in right if right[code] * _PLAINLY_FASTER >= fastest), None)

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

    @property
    def sole_fragment(self) -> _Piece | None:
        """Its offers are judged in the whole, as alone they would only meet the same work twice."""
        return self.pieces[0] if self.column == "fragments" and len(self.pieces) == 1 else None

    def unjudged_fragments(self, checks: Checks) -> list[_Piece]:
        if self.column != "fragments" or (self.sole_fragment and checks == "strict"):
            return []
        return [each for each in self.pieces if not each.verdicts]

    def submissions(self, checks: Checks) -> list[Submission]:
        if (piece := self.sole_fragment) and checks == "strict":
            return [self._assembled({piece.problem.id: code}) for code in piece.offers]
        return [whole] if isinstance(whole := self.whole(checks), tuple) else []

    def whole(self, checks: Checks) -> Submission | Verdict:
        """What to judge, or the verdict where that is known already."""
        # Alone it risks no other fragment, and KernelBench's checks need far less memory.
        lone = self.sole_fragment if checks == "kernelbench" else None
        kernels = {x.problem.id: x.kernel for x in self.pieces if x.kernel}
        if lone and lone.doubt and not kernels:
            kernels = {lone.problem.id: lone.offers[lone.verdicts.index(lone.doubt)]}
        doubts = [each.doubt for each in self.pieces if each.doubt and not each.kernel]
        if kernels and self.column == "raw":
            return self.posed.problem, kernels[self.posed.problem.id]
        # KernelBench lets PyTorch do a part of the work.
        if kernels and (len(kernels) == len(self.pieces) or checks == "kernelbench"):
            return self._assembled(kernels)
        failed = [each for each in self.pieces if each.failed]
        if doubts and not failed:
            return doubts[0]
        cause = self.posed.fault or "It has no fragment."
        if failed:
            said = "".join(f" {each.feedback}" for each in failed[0].verdicts[:1])
            cause = f"{failed[0].problem.id} has no kernel.{said}"
        return Verdict("no_code", 0.0, cause, details={"too_long": True} if self.too_long else {})

    def _assembled(self, kernels: Mapping[str, str]) -> Submission:
        parts = self.posed.parts[self.column]
        return parts.problem, assembled(parts, kernels)


async def judge(
    folder: TableFolder,
    problems: Sequence[Posed],
    config: Config,
    gpus: Sequence[int],
    progress: Progress,
) -> AsyncGenerator[tuple[list[Result], Left], None]:
    """The whole cells so far, whenever there are more, with what is still to come.

    The strict checks are first, and the `problems` in their order. What a busy machine may have
    spoilt gets another try at the very end, so that a job that resumes gets on first.
    """
    blocks: dict[_Block, list[Posed]] = defaultdict(list)
    for posed in problems:
        blocks[posed.problem.level, half_of(posed.problem)].append(posed)
    doubtful = set[_Block]()

    @contextlib.contextmanager
    def scorer(checks: Checks, block: _Block, retrying: bool, *, whole: bool) -> Iterator[_Judged]:
        limits = _for_wholes(config.scorer) if whole else config.scorer
        settings = replace(config, scorer=replace(limits, checks=checks))
        what = "level {}'s {} {}".format(*block, "problems" if whole else "fragments")
        what = f"{'retrying' if retrying else 'judging'} {what} by the {checks} checks"
        verdicts = KeptVerdicts(settings, gpus, folder.verdicts, time_compiled=whole)

        async def judged(work: Sequence[Submission]) -> list[Verdict]:
            found = await verdicts.of(
                work, lambda done: progress.doing(f"{what}: {done}"), retrying=retrying
            )
            if not retrying and not all(map(lasts, found)):
                doubtful.add(block)
            return found

        with contextlib.closing(verdicts):
            yield judged

    results: dict[tuple[Checks, _Block], list[Result]] = {}
    longest = config.scorer.max_characters
    attempts = {x: list(_attempts(folder, blocks[x], longest)) for x in blocks}
    total = len(get_args(Checks)) * sum(map(len, attempts.values()))
    for retrying in (False, True):
        for checks, block in itertools.product(get_args(Checks), attempts):
            with scorer("strict", block, retrying, whole=False) as judged:
                await _judge_fragments(attempts[block], checks, judged)
            with scorer(checks, block, retrying, whole=True) as judged:
                results[checks, block] = await _judge_wholes(attempts[block], checks, judged)
            so_far = without_empty_passes([each for own in results.values() for each in own])
            if retrying and checks == get_args(Checks)[-1]:
                doubtful.remove(block)
            yield so_far, Left(total - len(so_far), len(doubtful))
        attempts = {x: list(_attempts(folder, blocks[x], longest)) for x in blocks if x in doubtful}


def _for_wholes(limits: ScorerConfig) -> ScorerConfig:
    """A network's file may hold a hundred replies, whose kernels take long to compile."""
    return replace(
        limits,
        timeout=limits.timeout * _PATIENCE,
        reference_timeout=limits.reference_timeout * _PATIENCE,
        max_characters=sys.maxsize,
    )


async def _judge_fragments(attempts: Sequence[_Attempt], checks: Checks, judged: _Judged) -> None:
    """All at once, so that they compile side by side. KernelBench's checks need every one."""
    pieces = [piece for each in attempts for piece in each.unjudged_fragments(checks)]
    # A fragment's replies lie together, so that they share its trials.
    pieces.sort(key=lambda each: each.problem.id)
    found = iter(await judged([(x.problem, code) for x in pieces for code in x.offers]))
    for piece in pieces:
        piece.verdicts = [next(found) for _ in piece.offers]


async def _judge_wholes(
    attempts: Sequence[_Attempt], checks: Checks, judged: _Judged
) -> list[Result]:
    """A problem's files lie together, so that they share its study, trials and baselines."""
    asked = [each.submissions(checks) for each in attempts]
    work = {key_of(*each): each for own in asked for each in own}
    found = dict(zip(work, await judged([*work.values()]), strict=True))
    results = []
    for each, own in zip(attempts, asked, strict=True):
        verdicts = [found[key_of(*submission)] for submission in own]
        # An unfit problem says nothing of them. For KernelBench's checks they are judged alone.
        fit = not any(UNFIT in verdict.details for verdict in verdicts)
        if (piece := each.sole_fragment) and checks == "strict" and fit:
            piece.verdicts = verdicts
        if isinstance(whole := each.whole(checks), tuple):
            whole = replace(found[key_of(*whole)], code=whole[1])
        results.append(Result(checks, each.row, each.column, each.posed.problem, whole))
    return results


def _attempts(folder: TableFolder, problems: Sequence[Posed], longest: int) -> Iterator[_Attempt]:
    plan = folder.plan
    for posed in problems:
        for column in get_args(Column):
            asked, count = posed.asked(column), plan.replies_in(column)
            for row in plan.rows:
                replies = [folder.replies_to(row, each, count) for each in asked]
                pieces = [
                    _Piece(each, files_among(each, own, longest))
                    for each, own in zip(asked, replies, strict=True)
                ]
                yield _Attempt(posed, row.name, column, pieces, not all(replies))
            if column != "raw":
                kernels = posed.parts[column].teacher if asked else []
                pieces = list(map(_Piece, asked, ([x] if x else [] for x in kernels)))
                yield _Attempt(posed, TEACHER, column, pieces)


def files_among(
    problem: Problem, replies: Sequence[Reply], longest: int = ScorerConfig.max_characters
) -> list[str]:
    """The distinct ones that are worth a verdict."""
    found = []
    for reply in replies:
        with contextlib.suppress(Refusal):
            found.append(extract_code(reply, problem.scaffold, longest))
    return [
        code for code in dict.fromkeys(found) if _LANGUAGES.search(code) and not syntax_error(code)
    ]
