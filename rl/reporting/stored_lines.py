"""Reads a JSONL file of a run's folder, and checks each line."""

import codecs
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from rl.errors import UsageError

# Beyond this, the arithmetic of an axis could overflow.
LARGEST = 1e100
Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Step = Annotated[int, Field(ge=0, le=10**12)]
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
