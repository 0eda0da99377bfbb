"""The one reader of users' text files: UTF-8, -16 or -32, with any line ends.

Every failure is a `UsageError` that names the file, and the line where there is one.
"""

import contextlib
import io
import json
import re
import tokenize
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from rl.errors import UsageError

# Of a whole file, or of one line of a file that is read line by line.
MAX_CHARACTERS = 64_000_000
# Of a Python or TOML file. Parsing takes seconds, and hundreds of times the memory, a megabyte.
MAX_SOURCE_CHARACTERS = 1_000_000
MAX_DEPTH = 100
STANDARD_INPUT = Path("standard input")

_UNDECODED = re.compile("[\udc80-\udcff]")
# tomllib's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}"""
)


def read_text(path: Path, limit: int = MAX_CHARACTERS) -> str:
    with _opened(path) as stream:
        return _decoded(_whole(stream, path, limit), path)


def read_python(path: Path, *, lenient: bool = False) -> str:
    """A `# coding:` line is honoured. If `lenient`, bytes that are no text become U+FFFD."""
    with _opened(path, python=True) as stream:
        text = _whole(stream, path, MAX_SOURCE_CHARACTERS)
    return _UNDECODED.sub("\ufffd", text) if lenient else _decoded(text, path)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_SOURCE_CHARACTERS)
    try:
        if _DEEP_KEY.search(text):
            raise RecursionError
        return _shallow(tomllib.loads(text))
    except RecursionError:
        raise UsageError(f"{path}: not valid TOML: nested over {MAX_DEPTH} deep.") from None
    except ValueError as error:
        pasted = " It holds no-break spaces or curly quotes." if set(text) & set("\xa0“”") else ""
        raise UsageError(f"{path}: not valid TOML: {error!s:.200}.{pasted}") from None


def read_json(path: Path) -> Any:
    return _parsed_json(read_text(path), path)


def read_json_lines(
    path: Path, on_unfinished: Callable[[int], None] | None = None
) -> Iterator[tuple[int, Any]]:
    """Each line's number and value, one in memory at a time. Blank lines are passed over.

    With `on_unfinished`, the file may still be growing, or its writer was killed: a last line that
    is cut short is no error, and its number goes there.
    """
    with _opened(path) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_CHARACTERS), ""), start=1):
            if len(line) == MAX_CHARACTERS:
                raise UsageError(f"{path}, line {number}: over {MAX_CHARACTERS:,} characters long.")
            # Files that were joined have a byte order mark in the middle.
            if not (text := line.removeprefix("\ufeff").strip()):
                continue
            try:
                value = _parsed_json(_decoded(text, path, number), path, number)
            except UsageError:
                if on_unfinished is None or line.endswith("\n"):
                    raise
                return on_unfinished(number)
            yield number, value


@contextlib.contextmanager
def _opened(path: Path, python: bool = False) -> Iterator[TextIO]:
    try:
        with open(0, "rb", closefd=False) if path is STANDARD_INPUT else path.open("rb") as file:
            start = file.peek()
            # It goes by the byte order mark, or else by the zeros in the first character.
            encoding: str = json.detect_encoding(start)
            if python and encoding == "utf-8":
                with contextlib.suppress(SyntaxError):
                    encoding, _ = tokenize.detect_encoding(io.BytesIO(start).readline)
            with io.TextIOWrapper(file, encoding, errors="surrogateescape") as stream:
                yield stream
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (UnicodeError, LookupError):
        raise UsageError(f"{path} is not text in {encoding}. Save it as UTF-8.") from None


def _whole(stream: TextIO, path: Path, limit: int) -> str:
    if len(text := stream.read(limit + 1)) > limit:
        raise UsageError(f"{path} is longer than the limit of {limit:,} characters.")
    return text


def _decoded(text: str, path: Path, first_line: int = 1) -> str:
    if byte := _UNDECODED.search(text):
        line = first_line + text.count("\n", 0, byte.start())
        raise UsageError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.")
    return text


def _parsed_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return _shallow(json.loads(text))
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, f"at column {error.colno} ({error.msg})"
    except RecursionError:
        line, cause = first_line, f"that can be read (nested over {MAX_DEPTH} deep)"
    except ValueError as error:
        line, cause = first_line, f"that can be read ({error!s:.80})"
    raise UsageError(f"{path}, line {line}: not JSON {cause}.")


def _shallow(value: Any) -> Any:
    """What a parser can still follow may be too deep for the code that gets its result."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (nested := [each for each in level if isinstance(each, dict | list)]):
            return value
        level = [it for each in nested for it in (each.values() if type(each) is dict else each)]
    raise RecursionError
