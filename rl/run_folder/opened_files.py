"""The data files that a run's plug-ins read, which only show as they are opened.

Each process that runs a plug-in hears from Python's audit events what that code opens, and adds it
to one list in the run's folder.
"""

import contextlib
import functools
import json
import linecache
import os
import sys
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from rl.config.root import Config
from rl.digests import file_digest
from rl.errors import RunError, UsageError
from rl.run_folder.opened_databases import WRITE_EVENT, audit_writes, database_file
from rl.tasks.plugin_files import plugin_files

FORMAT_VERSION = 1
OPENED = "opened.jsonl"
_SYSTEM = ("/proc/", "/sys/", "/dev/fd/", "/dev/std", "/etc/", "/usr/lib/", "/usr/share/")
_KEYS = ("/run/secrets/", "/run/credentials/", "/var/run/secrets/")
_LIBRARIES = (f"{sysconfig.get_path('stdlib')}/", f"{Path(__file__).parents[1]}/")
_INSTALLED = {"site-packages", "dist-packages"}
_IMPORTER = "<frozen importlib"
_watches: list["OpenedFiles"] = []

Line = dict[str, Any]


def plugin_code(config: Config) -> frozenset[Path]:
    named = [config.tasks.factory, config.reward.function, *config.loss.plugins.values()]
    return frozenset(
        file.resolve() for path in named if path for file in plugin_files(path).values()
    )


class OpenedFiles:
    """The watch of one process. It has no lock, which a fork could inherit while it is held:
    threads, like processes, agree through the order of the list."""

    def __init__(self) -> None:
        self._code: frozenset[Path] = frozenset()
        self._list: Path | None = None
        self._since = time.time_ns()
        """A file that is newer was made by the run, perhaps through another program."""
        self._lines: dict[str, Line] = {}
        self._size = 0
        self._checked: dict[Path, tuple[int, int]] = {}

    def begin(self, code: frozenset[Path]) -> None:
        self._code = code
        if code:
            _listen()
            _watches.append(self)

    @contextlib.contextmanager
    def watching(self, config: Config) -> Iterator[None]:
        self.begin(plugin_code(config))
        try:
            yield
        finally:
            _watches[:] = [each for each in _watches if each is not self]

    def keep_in(self, folder: Path, since: int) -> None:
        """Once the folder is the run's own. `since` is its start, in nanoseconds."""
        if self._code:
            self._since = min(self._since, since)
            self._list, waiting, self._lines = folder / OPENED, self._lines, {}
            self._size = 0
            self._list.touch()
            for line in waiting.values():
                self._add(line)

    def hear(self, name: str | bytes | os.PathLike[str], writes: bool, frame: FrameType) -> None:
        if not self._called_by_plugin(frame):
            return
        path = Path(os.fsdecode(name)).absolute()
        if not _may_be_data(path) or Path(os.path.realpath(path)) in self._code:
            return
        if any(map(self._is_own_link, (path, *path.parents))):
            path = Path(os.path.realpath(path))
        self._catch_up()
        first = self._lines.get(str(path))
        # To other processes, what was written before the folder's start looks like the user's.
        if writes and (first or not self._list):
            self._add(_line(path, None))
        if writes or not (state := _state(path)) or self._checked.get(path) == state:
            return
        if first["digest"] if first else state[1] < self._since and _may_be_data(path):
            self._add(_line(path, file_digest(path)))
            self._checked[path] = state

    def _is_own_link(self, path: Path) -> bool:
        return os.path.islink(path) and path.lstat().st_ctime_ns >= self._since  # noqa: PTH114

    def _called_by_plugin(self, frame: FrameType | None) -> bool:
        """Not where it only imports a library, which reads what it likes, or shows a traceback."""
        while frame and frame.f_code.co_filename != __file__:
            if _resolved(frame.f_code.co_filename) in self._code:
                return True
            if frame.f_code.co_filename.startswith(_IMPORTER) or frame.f_globals is vars(linecache):
                return False
            frame = frame.f_back
        return False

    def _catch_up(self) -> None:
        """With the lines of all processes."""
        if self._list and self._list.stat().st_size != self._size:
            self._size = _read(self._list, self._lines, self._size)

    def _add(self, line: Line) -> None:
        self._catch_up()
        first = self._lines.get(line["path"])
        if first and first["digest"] in (None, line["digest"]):
            return
        if first and line["digest"]:
            raise RunError(
                f"{line['name']}, which a plug-in reads, has changed during the run. Undo that, "
                "and the same command resumes."
            )
        if self._list:
            with self._list.open("a", encoding="ascii") as file:
                file.write(json.dumps({"format_version": FORMAT_VERSION} | line) + "\n")
        else:
            self._lines[line["path"]] = line


def drop_unfinished_line(folder: Path) -> None:
    """Of a killed process, or the next line would be joined to it. For the folder's owner."""
    if (file := folder / OPENED).is_file():
        os.truncate(file, _read(file, {}))


def changed_files(folder: Path) -> list[str]:
    """A project may have been moved, so a file is first sought from the current folder."""
    lines: dict[str, Line] = {}
    if (folder / OPENED).is_file():
        _read(folder / OPENED, lines)
    changed = []
    for line in lines.values():
        if line["digest"]:
            found = [path for key in ("name", "path") if (path := Path(line[key])).is_file()]
            if not found or file_digest(found[0]) != line["digest"]:
                changed.append(line["name"])
    return changed


def _line(path: Path, digest: str | None) -> Line:
    name = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return {"path": str(path), "name": str(name), "digest": digest}


def _read(file: Path, lines: dict[str, Line], start: int = 0) -> int:
    """Into `lines`, by path. The first digest stands, unless the run has turned out to write the
    file. Returns where the last whole line ends."""
    with file.open("rb") as stream:
        stream.seek(start)
        for text in stream:
            if not text.endswith(b"\n"):
                break
            line = _parsed(text, file, start)
            if line["path"] not in lines or line["digest"] is None:
                lines[line["path"]] = line
            start += len(text)
    return start


def _parsed(text: bytes, file: Path, start: int) -> Line:
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(text):
            case {"format_version": version} if version != FORMAT_VERSION:
                raise UsageError(f"{file} has format {version}, which needs a newer kernelsmith.")
            case {
                "format_version": _,
                "path": str(),
                "name": str(),
                "digest": str() | None,
            } as line:
                return line
    number = file.read_bytes().count(b"\n", 0, start) + 1
    raise UsageError(f"{file}, line {number}, is damaged. Put it back, or delete that line.")


def _may_be_data(path: Path) -> bool:
    """Hidden files hold keys and caches, which may change freely."""
    home = Path.home()
    top = path.relative_to(home).parts[:1] if path.is_relative_to(home) else ()
    hidden = any(part.startswith(".") for part in (path.name, *top))
    installed = _INSTALLED & {*path.parts} or str(path).startswith(_SYSTEM + _KEYS + _LIBRARIES)
    return not (hidden or installed or "/torchinductor_" in str(path))


def _state(path: Path) -> tuple[int, int] | None:
    """None for what cannot be read as a file, which the plug-in is about to find out itself."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return None
    status = path.stat()
    return status.st_size, status.st_ctime_ns  # A copy may keep its source's mtime, but not this.


@functools.cache
def _resolved(name: str) -> Path:
    return Path(os.path.realpath(name))


@functools.cache
def _listen() -> None:
    """Python never lets go of a hook, so there is one, however many watches come and go."""
    sys.addaudithook(_on_event)
    audit_writes()


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        name, writes = arguments[0], arguments[2] & os.O_ACCMODE != os.O_RDONLY
    elif event == "os.rename":
        name, writes = arguments[1], True
    elif event in ("sqlite3.connect", WRITE_EVENT):
        name, writes = database_file(arguments[0]), event == WRITE_EVENT
    elif event == "exec":
        name, writes = getattr(arguments[0], "co_filename", ""), False
    else:
        return
    if _watches and not isinstance(name, int) and (caller := sys._getframe().f_back):
        # A module that the plug-in loads by its path, or by a name that it computes, is its data.
        while event == "exec" and caller.f_back and caller.f_code.co_filename.startswith(_IMPORTER):
            caller = caller.f_back
        for watch in _watches:
            watch.hear(name, writes, caller)
