"""What crosses between actors. Importing this loads neither torch nor Monarch."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

Status = Literal[
    "correct",
    "incorrect",
    "rejected",
    "no_code",
    "compile_error",
    "runtime_error",
    "timeout",
    "not_judged",
]
FinishReason = Literal["stop", "length"]


class Message(TypedDict):
    """One message of a chat, as chat templates take it."""

    role: str
    content: str


@dataclass(frozen=True)
class Reply:
    """A completion as a task scores it."""

    text: str
    cut_off: bool = False
    """The reply ran into the token limit."""
    seed: int = 0
    """For whatever randomness the scoring needs."""


@dataclass(frozen=True)
class Verdict:
    """The result of scoring one reply. It has the same shape for any task."""

    status: Status
    reward: float
    feedback: str = ""
    speedup: float | None = None
    parts: dict[str, float] = field(default_factory=dict)
    """The named terms that add up to the reward."""
    scorer_version: str = ""
    code: str | None = None
    """The complete file that was judged, where there is one."""
    details: dict[str, Any] = field(default_factory=dict)
    """Anything else worth keeping, as JSON values."""
