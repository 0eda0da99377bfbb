"""SQLite opens its files in native code. Python tells of a connection, but not of its writes."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

WRITE_EVENT = "kernelsmith.sqlite3.write"
_WRITING = re.compile(
    r"\s*(insert|replace|update|delete|create(?!\s+temp)|drop|alter|pragma\s+journal_mode\s*=)",
    re.IGNORECASE,
)


def database_file(database: Any) -> str:
    name = os.fsdecode(database)
    return unquote(urlsplit(name).path) if name.startswith("file:") else name


def audit_writes() -> None:
    with contextlib.suppress(ImportError):  # Python may be built without it.
        import sqlite3

        connect = functools.partial(_connect, sqlite3.connect)
        sqlite3.connect = sqlite3.dbapi2.connect = connect


def _connect(real: Callable[..., Any], database: Any, *arguments: Any, **options: Any) -> Any:
    def trace(statement: str) -> None:
        if _WRITING.match(statement):
            sys.audit(WRITE_EVENT, database)

    connection = real(database, *arguments, **options)
    if not re.search(r"[?&]mode=ro\b", os.fsdecode(database)):
        connection.set_trace_callback(trace)
    return connection
