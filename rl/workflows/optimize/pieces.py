"""What the job asks of the search, and what it gets back."""

from dataclasses import dataclass

from rl.problem import Problem
from rl.types import Verdict

TEACHER = "the teacher"


@dataclass(frozen=True)
class Piece:
    """A fragment, as an ordinary problem."""

    problem: Problem
    share: float
    """Of the time of all pieces."""
    first: str | None
    """The teacher's kernel, not yet verified."""


@dataclass(frozen=True)
class Found:
    verdict: Verdict | None = None
    """Of the best correct kernel."""
    author: str | None = None
    reason: str | None = None
    """Why there is none."""
