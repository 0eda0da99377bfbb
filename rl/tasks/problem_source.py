"""Reads a problem's source and checks its form, without running any of it."""

import re
import symtable
import warnings
from pathlib import Path

from rl.errors import ProblemError, UsageError, did_you_mean
from rl.problem_constants import constants_of
from rl.tasks.folder_settings import FILE_NAME
from rl.text_files import MAX_SOURCE_CHARACTERS, read_python

REQUIRED_NAMES = ("Model", "get_inputs")
# Only running such a file tells which names it has.
_IMPORTS_ALL = re.compile(r"\bimport\s*\*")


def read_source(path: Path) -> str:
    try:
        return read_python(path)
    except UsageError as error:
        raise ProblemError(str(error)) from None


def require_problem_format(source: str, origin: str) -> None:
    """Raise unless the source compiles and defines what every problem must."""
    if len(source) > MAX_SOURCE_CHARACTERS:
        raise ProblemError(
            f"{origin} is longer than the limit of {MAX_SOURCE_CHARACTERS:,} characters."
        )
    try:
        with warnings.catch_warnings():
            # Public suites hold escapes such as "\s" in their docstrings.
            warnings.simplefilter("ignore")
            compile(source, origin, "exec", dont_inherit=True)
            symbols = symtable.symtable(source, origin, "exec").get_symbols()
    except SyntaxError as error:
        raise ProblemError(f"{origin}, line {error.lineno or 1}: {error.msg}.") from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise ProblemError(f"{origin} is not a Python file: {error}.") from error
    defined = [
        each.get_name()
        for each in symbols
        if each.is_assigned() or each.is_imported() or each.is_declared_global()
    ]
    for name in REQUIRED_NAMES:
        if name not in defined and not _IMPORTS_ALL.search(source):
            raise ProblemError(
                f"{origin} does not define `{name}`. A problem is a Python file with a class "
                "`Model` and a function `get_inputs`."
            )


def require_constants(source: str, origin: str, names: set[str]) -> None:
    """Raise unless each name is assigned at the top of the source, where a shape can reset it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        constants = constants_of(source)
    for name in sorted(names - constants):
        raise ProblemError(
            f'{origin} has no module-level constant "{name}", which a shape in {FILE_NAME} sets.'
            + (
                did_you_mean(name, constants)
                or " Shapes that do not hold for every file belong under [problem.NAME]."
            )
        )
