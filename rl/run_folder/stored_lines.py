"""Reads a JSONL file of a run's folder, and checks each line."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from rl.errors import UsageError
from rl.text_files import read_json_lines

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

    def unfinished(number: int) -> None:
        if note:
            note(f"Line {number} of {path.name} is unfinished, and is left out.")

    for number, value in read_json_lines(path, unfinished if note else None):
        yield number, checked(value, kind, f"{path}, line {number}")


def checked(value: Any, kind: type[Record], place: str) -> Record:
    if not isinstance(value, dict):
        raise UsageError(f"{place}: not a JSON object.")
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        fault = "is missing" if first["type"] == "missing" else f"is wrong. {first['msg']}"
        raise UsageError(f'{place}: "{key}" {fault}.') from None
