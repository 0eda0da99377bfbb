"""Reads the rows of a user's JSONL or Parquet file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rl.errors import UsageError
from rl.text_files import read_json_lines


def read_rows(file: Path) -> Iterator[tuple[str, Any]]:
    """Each row, after its place for error messages. Any file but a .parquet is taken as JSONL."""
    if file.suffix.lower() == ".parquet":
        return ((f"{file}, row {number}", row) for number, row in enumerate(_parquet(file), 1))
    return ((f"{file}, line {number}", row) for number, row in read_json_lines(file))


def _parquet(file: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with file.open("rb") as stream:
            yield from pyarrow.parquet.ParquetFile(stream).read().to_pylist()
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror or error}.") from None
    except pyarrow.ArrowException as error:
        raise UsageError(f"{file} cannot be read as Parquet: {error}") from None
