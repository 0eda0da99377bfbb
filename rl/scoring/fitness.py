"""Asks the Judge which problems are fit to train on."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rl.errors import ScorerFault
from rl.problem import Problem
from rl.scoring.threads import in_order

if TYPE_CHECKING:
    from rl.scoring.judge import Judge


def reasons_unfit(judge: "Judge", problem: Problem) -> list[str]:
    """Empty for a fit problem. A reference that brings its process down is not known to be fit."""
    try:
        return judge.check(problem)
    except ScorerFault as fault:
        return [f"it could not be checked: {fault}"]


def check_each(judge: "Judge", problems: Sequence[Problem]) -> Iterator[tuple[Problem, list[str]]]:
    """Each problem with the reasons why it is unfit, in order, using all the Judge's workers."""
    return in_order(lambda each: (each, reasons_unfit(judge, each)), problems, judge.workers)
