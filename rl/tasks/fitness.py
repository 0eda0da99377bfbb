"""Asks the Judge which problems are fit to train on."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from rl.problem import Problem

if TYPE_CHECKING:
    from rl.scoring.judge import Judge


def check_each(judge: "Judge", problems: Sequence[Problem]) -> Iterator[tuple[Problem, list[str]]]:
    """Each problem with the reasons why it is unfit, in order, using all the Judge's workers."""
    threads = ThreadPoolExecutor(judge.workers)
    try:
        yield from zip(problems, threads.map(judge.check, problems), strict=True)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
