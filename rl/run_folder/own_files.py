"""Writes results into a folder that is the user's too, and never over a file of theirs."""

import contextlib
import json
import os
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path

from rl.digests import file_digest
from rl.errors import UsageError
from rl.paths import writing_to
from rl.run_folder.durable import write_whole
from rl.text_files import read_json

FORMAT_VERSION = 1
_LIST = ".kernelsmith-wrote.json"


@contextlib.contextmanager
def own_file(wanted: Path) -> Iterator[Path]:
    """The path to write: `wanted`, or a numbered one where that holds something else than what
    was last written through here."""
    try:
        written = dict(read_json(wanted.with_name(_LIST))["files"])
    except (UsageError, KeyError, TypeError, ValueError):
        written = {}

    def free(path: Path) -> bool:
        ours = path.name in written and path.is_file() and not path.is_symlink()
        return not os.path.lexists(path) or (ours and file_digest(path) == written[path.name])

    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in count(1))
    with writing_to(wanted):
        yield (path := next(filter(free, chain([wanted], numbered))))
        files = written | {path.name: file_digest(path)}
        write_whole(
            wanted.with_name(_LIST), json.dumps({"format_version": FORMAT_VERSION, "files": files})
        )
