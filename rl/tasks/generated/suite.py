"""Generated problems by source and by id, and their worked solutions."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from rl.errors import ProblemError
from rl.problem import Problem
from rl.tasks import fragments
from rl.tasks.generated.composer import LEVELS, compose
from rl.tasks.generated.levels import MODULES, WIDE_LEVELS
from rl.tasks.generated.operators import CONSTANT
from rl.tasks.generated.pytorch_source import pytorch_source
from rl.tasks.generated.recipe import SPLITS, VERSION, Recipe, structure
from rl.tasks.generated.solution import flat_solution, solution_of
from rl.tasks.generated.wide import draw_graph, structure_in

SUITE = "generated"
PREFIX = f"{SUITE}/"
WORKED_LEVELS = (1, 2, 3, 4, *WIDE_LEVELS)
MAX_COUNT = 100_000

_NUMBER = "(0|[1-9][0-9]{0,17})"
_SPLIT = f"({'|'.join(SPLITS)})"
_SOURCE = re.compile(f"{PREFIX}(wide-)?{_SPLIT}:{_NUMBER}(?::{_NUMBER})?")
_ID = re.compile(f"gen{_NUMBER}_{_SPLIT}_L{_NUMBER}_s{_NUMBER}_{_NUMBER}")
# Odd, and across the end of a block, so that a missing mask shows.
_CPU_SIZES = {"batch": 2, "rows": 5, "columns": 301}
_CPU_MATMUL_SIZES = {"rows": 37, "depth": 45, "columns": 70}


class Address(NamedTuple):
    """All that decides a problem. Its id spells this out."""

    split: str
    level: int
    seed: int
    number: int


def load_source(source: str) -> list[Problem]:
    """`source` is "generated/[wide-]SPLIT:COUNT[:SEED]". A larger count only adds problems."""
    match = _SOURCE.fullmatch(source)
    if not match:
        raise ProblemError(
            f'"{source:.80}" must be {PREFIX}train:COUNT or {PREFIX}test:COUNT, '
            f"with :SEED after it if you like, as in {PREFIX}train:2000:7. "
            f"The wide levels are {PREFIX}wide-train:COUNT and {PREFIX}wide-test:COUNT."
        )
    split, count, seed = match[2], int(match[3]), int(match[4] or 0)
    if not 1 <= count <= MAX_COUNT:
        raise ProblemError(
            f'"{source}": the count must be from 1 to {MAX_COUNT}. For more, add other seeds.'
        )
    return list(_problems(split, bool(match[1]), count, seed))


@functools.lru_cache(4)
def _problems(split: str, wide: bool, count: int, seed: int) -> list[Problem]:
    shares = (
        {n: share for n, (_, share) in WIDE_LEVELS.items()} if wide else dict.fromkeys(LEVELS, 1)
    )
    drawn = {level: _distinct_problems(split, level, seed) for level in shares}
    turns = [
        level for turn in range(max(shares.values())) for level in shares if turn < shares[level]
    ]
    return [next(drawn[level]) for level in itertools.islice(itertools.cycle(turns), count)]


def problem_named(name: str) -> Problem | None:
    """None if `name` is not shaped like a generated problem's id."""
    address = address_of(name)
    return _problem_at(address) if address else None


def worked_solution(problem: Problem | str, stepwise: bool = False) -> str | None:
    """A complete file with `ModelNew`, for a training problem of `WORKED_LEVELS` or its id, and
    for most fragments of a `fragments/` source."""
    if isinstance(problem, str):
        named = problem_named(problem)
        return worked_solution(named, stepwise) if named else None
    if problem.suite == fragments.SUITE:
        return fragments.solution_of(problem, stepwise)
    address = address_of(problem.id) if problem.suite == SUITE else None
    if not address or address.split != "train" or address.level not in WORKED_LEVELS:
        return None
    if problem.source != _problem_at(address).source:
        return None
    if address.level in WIDE_LEVELS:
        drawn = draw_graph(*address)
        flat = flat_solution(drawn.graph, stepwise)
        return drawn.module.solution(drawn.graph, flat) if flat and drawn.module else flat
    return solution_of(compose(*address), stepwise)


def flat_form(problem: Problem) -> str:
    """Its source, or for a generated module that of the flat problem which it spells."""
    address = address_of(problem.id) if problem.suite == SUITE else None
    return draw_graph(*address).source if address and address.level == MODULES else problem.source


def structure_of(problem: Problem) -> str | None:
    address = address_of(problem.id) if problem.suite == SUITE else None
    if address and address.level in WIDE_LEVELS:
        return structure_in(flat_form(problem)) or CONSTANT
    return structure(compose(*address).steps) if address else None


def recipe_of(problem: Problem) -> Recipe | None:
    address = address_of(problem.id) if problem.suite == SUITE else None
    return compose(*address) if address and address.level in LEVELS else None


def address_of(name: str) -> Address | None:
    match = _ID.fullmatch(name)
    if not match:
        return None
    if int(match[1]) != VERSION:
        raise ProblemError(
            f'"{name}" is from version {match[1]} of the generator, and this is version {VERSION}.'
        )
    if int(match[3]) not in (*LEVELS, *WIDE_LEVELS):
        raise ProblemError(f'"{name}": generated problems have levels 1 to {max(WIDE_LEVELS)}.')
    return Address(match[2], int(match[3]), int(match[4]), int(match[5]))


def _distinct_problems(split: str, level: int, seed: int) -> Iterator[Problem]:
    seen = set()
    for number in itertools.count():
        problem = _problem_at(Address(split, level, seed, number))
        if problem.source not in seen:
            seen.add(problem.source)
            yield problem


def _problem_at(address: Address) -> Problem:
    if address.level in WIDE_LEVELS:
        spelt = (drawn := draw_graph(*address)).module or drawn
        source, cpu_sizes = spelt.source, spelt.cpu_sizes
    else:
        recipe = compose(*address)
        small = _CPU_MATMUL_SIZES if recipe.is_matmul else _CPU_SIZES
        source, cpu_sizes = pytorch_source(recipe), {size: small[size] for size in recipe.sizes}
    name = f"gen{VERSION}_{address.split}_L{address.level}_s{address.seed}_{address.number}"
    return Problem(
        id=name,
        source=source,
        origin=f"{PREFIX}{name}",
        suite=SUITE,
        level=address.level,
        cpu_shapes=(cpu_sizes,),
    )
