"""Reads the rows of a user's JSONL or Parquet file."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rl.errors import UsageError


def read_rows(file: Path) -> Iterator[tuple[str, Any]]:
    """Each row, after its place for error messages. Any file but a .parquet is taken as JSONL."""
    try:
        yield from _parquet_rows(file) if file.suffix.lower() == ".parquet" else _json_lines(file)
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror or error}.") from None


def _lines(file: Path) -> Iterator[bytes]:
    """One at a time, as a run's episodes may not fit in memory. A lone CR ends a line too."""
    with file.open("rb") as stream:
        for chunk in stream:
            yield from chunk.splitlines()


def _json_lines(file: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(_lines(file), start=1):
        place = f"{file}, line {number}"
        try:
            if text := line.decode("utf-8-sig").strip():
                yield place, json.loads(text)
        except UnicodeDecodeError:
            raise UsageError(f"{place}: this is not UTF-8 text.") from None
        except json.JSONDecodeError as error:
            raise UsageError(f"{place}: not JSON at column {error.colno} ({error.msg}).") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{place}: not JSON that can be read ({error!s:.80}).") from None


def _parquet_rows(file: Path) -> Iterator[tuple[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    with file.open("rb") as stream:
        try:
            rows = pyarrow.parquet.ParquetFile(stream).read().to_pylist()
        except pyarrow.ArrowException as error:
            raise UsageError(f"{file} cannot be read as Parquet: {error}") from None
    return ((f"{file}, row {number}", row) for number, row in enumerate(rows, start=1))
