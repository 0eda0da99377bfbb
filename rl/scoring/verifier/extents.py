"""On the CPU, tries each of a problem's real sizes in turn, with the others small."""

import contextlib
import dataclasses
from collections.abc import Sequence

from rl.errors import ProblemError
from rl.problem import Problem, Sizes
from rl.scoring.protocol import Allowance
from rl.scoring.verifier import scaling
from rl.scoring.verifier.reference import Reference
from rl.scoring.verifier.survey import Survey, first_look, usable_trial
from rl.scoring.verifier.trials import TrialMaker
from rl.scoring.verifier.variations import USUAL

# With the other sizes at their least, honest partial results are a larger part of the whole.
_WIDER_ALLOWANCE = 2
_ELEMENTS = 1 << 16


@dataclasses.dataclass(frozen=True)
class Extent:
    name: str
    size: int
    survey: Survey | None
    """None where the CPU cannot try it."""


def study_extents(problem: Problem, small: Sequence[Sizes], as_kernelbench: bool) -> list[Extent]:
    extents = []
    # What KernelBench's absolute tolerance lets pass depends on the sizes, so they shrink no more.
    target = scaling.MAX_ELEMENTS if as_kernelbench else _ELEMENTS
    for name, size, shapes in scaling.real_extents(problem, small, target):
        surveys = (_look_at(problem, sizes, as_kernelbench) for sizes in shapes)
        extents.append(Extent(name, size, next(filter(None, surveys), None)))
    return extents


def _look_at(problem: Problem, sizes: Sizes, as_kernelbench: bool) -> Survey | None:
    # Nobody has promised that the reference makes sense at these sizes.
    with contextlib.suppress(ProblemError):
        found = first_look(Reference(problem, sizes, "cpu"), as_kernelbench)
        maker = TrialMaker(found.reference, found.terms, seed=0, surveying=True)
        if usable_trial(maker, USUAL, must_be_finite=False):
            narrow = found.sketch.allowance
            wide = Allowance(narrow.total * _WIDER_ALLOWANCE, narrow.each * _WIDER_ALLOWANCE)
            return dataclasses.replace(
                found,
                terms=dataclasses.replace(found.terms, in_float64=maker.has_twin),
                sketch=dataclasses.replace(found.sketch, allowance=wide),
            )
    return None
