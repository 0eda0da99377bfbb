"""The lines of the JSONL files that a report is made from. Keys not named here are ignored."""

import codecs
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rl.errors import UsageError

PROMPT, FAILURE = "prompt.json", "failure.json"
# Beyond this, the arithmetic of an axis could overflow.
LARGEST = 1e100
Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Step = Annotated[int, Field(ge=0, le=10**12)]


class VerdictRecord(BaseModel):
    status: str
    reward: Number | None = None
    feedback: str = ""
    speedup: Annotated[Number, Field(ge=0)] | None = None
    code: str | None = None
    details: dict[str, Any] = {}


class TurnRecord(BaseModel):
    completion: str
    finish_reason: str = "stop"
    verdict: VerdictRecord


class EpisodeRecord(BaseModel):
    step: Step
    task: str
    turns: list[TurnRecord] = Field(min_length=1)


class MetricsRecord(BaseModel):
    model_config = ConfigDict(extra="allow")
    step: Step

    def numbers(self) -> dict[str, float]:
        """Without nulls, NaN and text, which are gaps in a curve."""
        return {
            key: float(value)
            for key, value in (self.model_extra or {}).items()
            if isinstance(value, int | float) and abs(value) <= LARGEST
        }


def _if_measured(value: Any) -> Any:
    return value if isinstance(value, list) and None not in value else None


# The value, and the low and high ends of its confidence interval.
Estimate = Annotated[tuple[Number, Number, Number] | None, BeforeValidator(_if_measured)]


class LevelRecord(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Estimate]
    problems: int

    def estimates(self) -> dict[str, tuple[float, float, float]]:
        return {name: value for name, value in (self.model_extra or {}).items() if value}


class EvalRecord(BaseModel):
    step: Step
    levels: dict[str, LevelRecord]


class PromptRecord(BaseModel):
    format_version: Literal[1]
    task: str
    text: str
    """As the model sees it, with the chat template's own tokens."""


class FailureRecord(BaseModel):
    format_version: Literal[1]
    steps: Step
    """Those that were done. With any other count, the run has been resumed since."""
    message: str


class MessageRecord(BaseModel):
    role: str
    content: str


class ChatRecord(BaseModel):
    messages: list[MessageRecord]


Record = TypeVar("Record", bound=BaseModel)


def read_records(
    path: Path, kind: type[Record], note: Callable[[str], None] | None = None
) -> Iterator[tuple[int, Record]]:
    """Numbered lines, one in memory at a time.

    With `note`, the file may still be growing, so an unfinished last line is no error.
    """
    try:
        with path.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                if not line.removeprefix(codecs.BOM_UTF8).strip():
                    continue
                try:
                    value = json.loads(line)
                except (ValueError, RecursionError):
                    if note is None or line.endswith(b"\n"):
                        raise UsageError(f"{path}, line {number}: not JSON in UTF-8.") from None
                    note(f"Line {number} of {path.name} is unfinished, and is left out.")
                    return
                yield number, _checked(value, kind, f"{path}, line {number}")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None


def _checked(value: Any, kind: type[Record], place: str) -> Record:
    if not isinstance(value, dict):
        raise UsageError(f"{place}: not a JSON object.")
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        fault = "is missing" if first["type"] == "missing" else f"is wrong. {first['msg']}"
        raise UsageError(f'{place}: "{key}" {fault}.') from None
