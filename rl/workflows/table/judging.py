"""Judges a table's stored replies. It needs no model, and asks only for the verdicts that count."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from rl.config.root import Config
from rl.evaluation.benchmark import TEACHER, Result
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
# A whole network may have a hundred kernels to compile.
_LIMITS, _PATIENCE = ("timeout", "reference_timeout"), 3


@dataclass
class _Attempt:
    """Of one row, in one column, at one problem."""

    posed: Posed
    row: str
    column: Column
    offers: list[list[str]]
    """For each thing that was asked, the distinct files among the replies."""
    too_long: bool = False

    def pieces(self) -> Iterator[tuple[Problem, list[str]]]:
        return zip(self.posed.asked(self.column), self.offers, strict=True)


async def judge(
    folder: TableFolder, config: Config, gpus: Sequence[int], progress: Progress
) -> list[Result]:
    async def judged(
        work: Sequence[Submission], checks: Checks, *, whole: bool
    ) -> dict[tuple[int, str], Verdict]:
        limits = {key: getattr(config.scorer, key) * _PATIENCE for key in _LIMITS if whole}
        settings = replace(config, scorer=replace(config.scorer, checks=checks, **limits))
        what = f"judging {'problems' if whole else 'fragments'} by the {checks} checks"
        with contextlib.closing(
            KeptVerdicts(settings, gpus, folder.verdicts, time_compiled=whole)
        ) as scorer:

            async def of(chosen: Sequence[Submission]) -> dict[tuple[int, str], Verdict]:
                found = await scorer.of(chosen, lambda done: progress.doing(f"{what}: {done}"))
                return {(id(x), code): each for (x, code), each in zip(chosen, found, strict=True)}

            first = await of(work)
            # Cores that were busy compiling can spoil a time.
            spoiled = [(x, code) for x, code in work if whole and first[id(x), code].spoiled]
            return first | await of(spoiled)

    # A problem's replies lie together, so that they share its trials.
    attempts = list(_attempts(folder))
    pieces = (x for each in attempts if each.column == "fragments" for x in each.pieces())
    work = sorted(((x, code) for x, codes in pieces for code in codes), key=lambda x: x[0].id)
    alone = await judged(work, "strict", whole=False)
    results = []
    for checks in get_args(Checks):
        wholes = [_whole(each, alone, checks) for each in attempts]
        verdicts = await judged([x for x in wholes if isinstance(x, tuple)], checks, whole=True)
        for each, whole in zip(attempts, wholes, strict=True):
            if isinstance(whole, tuple):
                whole = replace(verdicts[id(whole[0]), whole[1]], code=whole[1])
            results.append(Result(checks, each.row, each.column, each.posed.problem, whole))
    return results


def _attempts(folder: TableFolder) -> Iterator[_Attempt]:
    plan = folder.plan
    for posed in map(folder.posed, plan.problems):
        for column in get_args(Column):
            asked, count = posed.asked(column), plan.replies_in(column)
            for row in plan.rows:
                replies = [folder.replies_to(row, each, count) for each in asked]
                offers = list(map(_files, asked, replies))
                yield _Attempt(posed, row.name, column, offers, not all(replies))
            if column != "raw":
                kernels = posed.parts[column].teacher if asked else []
                yield _Attempt(posed, TEACHER, column, [[x] if x else [] for x in kernels])


def _files(problem: Problem, replies: Sequence[Reply]) -> list[str]:
    found = []
    for reply in replies:
        with contextlib.suppress(Refusal):
            found.append(extract_code(reply, problem.scaffold))
    return [code for code in dict.fromkeys(found) if not syntax_error(code)]


def _whole(
    attempt: _Attempt, alone: Mapping[tuple[int, str], Verdict], checks: Checks
) -> Submission | Verdict:
    """What to judge, or the verdict where that is known already."""
    posed, kernels, lost = attempt.posed, {}, []
    for piece, codes in attempt.pieces():
        if attempt.column == "fragments":
            verdicts = {code: alone[id(piece), code] for code in codes}
            # Where a fragment is unfit to be judged alone, the whole's verdict still holds.
            right = [c for c, x in verdicts.items() if x.status == "correct" or UNFIT in x.details]
            codes = sorted(right, key=lambda code: -(verdicts[code].speedup or 0))
        if codes:
            kernels[piece.id] = codes[0]
        elif attempt.column == "fragments":
            lost.append([x for x in verdicts.values() if x.status == "not_judged"])
        else:
            lost.append([])
    if kernels and attempt.column == "raw":
        return posed.problem, kernels[posed.problem.id]
    # KernelBench lets PyTorch do a part of the work.
    if kernels and (not lost or checks == "kernelbench"):
        parts = posed.parts[attempt.column]
        return parts.problem, assembled(parts, kernels)
    if lost and all(lost):
        return lost[0][0]
    cause = f"{len(lost)} of its {len(attempt.offers)} parts have no kernel."
    if not attempt.offers:
        cause = posed.fault or "It has no fragment."
    return Verdict("no_code", 0.0, cause, details={"too_long": True} if attempt.too_long else {})
