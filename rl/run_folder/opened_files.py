"""The data files that a run's plug-ins read, which only show as they are opened.

Each process that runs a plug-in hears from Python's audit events what that code opens, and adds it
to one list in the run's folder.
"""

import contextlib
import functools
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from rl.config.root import Config
from rl.digests import file_digest
from rl.errors import RunError
from rl.tasks.plugin_files import plugin_files

FORMAT_VERSION = 1
OPENED = "opened.jsonl"
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/lib/", "/usr/share/")
_INSTALLED = {"site-packages", "dist-packages"}
_CODE = (".py", ".pyc", ".so")
_watches: list["OpenedFiles"] = []

Line = dict[str, Any]


def plugin_code(config: Config) -> frozenset[Path]:
    named = [config.tasks.factory, config.reward.function, *config.loss.plugins.values()]
    return frozenset(
        file.resolve() for path in named if path for file in plugin_files(path).values()
    )


class OpenedFiles:
    """The watch of one process."""

    def __init__(self) -> None:
        self._code: frozenset[Path] = frozenset()
        self._list: Path | None = None
        self._since = time.time_ns()
        """A file that is newer was made by the run, perhaps through another program."""
        self._lines: dict[str, Line] = {}
        self._size = 0
        self._checked: dict[Path, tuple[int, int]] = {}
        self._lock = threading.Lock()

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
            self._list.touch()
            for line in waiting.values():
                self._add(line)

    def hear(self, name: str | bytes | os.PathLike[str], writes: bool, frame: FrameType) -> None:
        if not self._called_by_plugin(frame):
            return
        path = Path(os.fsdecode(name)).absolute()
        if not _may_be_data(path):
            return
        with self._lock:
            self._catch_up()
            first = self._lines.get(str(path))
            if writes and first:
                self._add(first | {"digest": None})
            if writes or not (state := _state(path)) or self._checked.get(path) == state:
                return
            if first["digest"] if first else state[1] < self._since:
                self._add(_line(path))
                self._checked[path] = state

    def _called_by_plugin(self, frame: FrameType | None) -> bool:
        """Not where it only imports a library, which reads what it likes."""
        while frame and frame.f_code.co_filename != __file__:
            if _resolved(frame.f_code.co_filename) in self._code:
                return True
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                return False
            frame = frame.f_back
        return False

    def _catch_up(self) -> None:
        """With the lines of other processes."""
        if self._list and (size := self._list.stat().st_size) != self._size:
            self._lines, self._size = _read(self._list), size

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
        self._lines[line["path"]] = line
        if self._list:
            with self._list.open("a", encoding="ascii") as file:
                self._size += file.write(
                    json.dumps({"format_version": FORMAT_VERSION} | line) + "\n"
                )


def changed_files(folder: Path) -> list[str]:
    """A project may have been moved, so a file is first sought from the current folder."""
    changed = []
    for line in _read(folder / OPENED).values():
        if line["digest"]:
            found = [path for key in ("name", "path") if (path := Path(line[key])).is_file()]
            if not found or file_digest(found[0]) != line["digest"]:
                changed.append(line["name"])
    return changed


def _line(path: Path) -> Line:
    name = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return {"path": str(path), "name": str(name), "digest": file_digest(path)}


def _read(file: Path) -> dict[str, Line]:
    """By path. The first digest stands, unless the run has turned out to write the file."""
    lines: dict[str, Line] = {}
    for text in file.read_bytes().splitlines() if file.is_file() else ():
        with contextlib.suppress(ValueError, KeyError, TypeError):  # A killed process's last line.
            stored = json.loads(text)
            line = {key: stored[key] for key in ("path", "name", "digest")}
            if line["path"] not in lines or line["digest"] is None:
                lines[line["path"]] = line
    return lines


def _may_be_data(path: Path) -> bool:
    """Hidden files hold keys and caches, which may change freely."""
    home = Path.home()
    top = path.relative_to(home).parts[:1] if path.is_relative_to(home) else ()
    hidden = any(part.startswith(".") for part in (path.name, *top))
    installed = _INSTALLED & {*path.parts} or str(path).startswith(_SYSTEM)
    return not (hidden or installed or path.suffix in _CODE)


def _state(path: Path) -> tuple[int, int] | None:
    """None for what cannot be read as a file, which the plug-in is about to find out itself."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@functools.cache
def _resolved(name: str) -> Path:
    return Path(os.path.realpath(name))


@functools.cache
def _listen() -> None:
    """Python never lets go of a hook, so there is one, however many watches come and go."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        name, writes = arguments[0], arguments[2] & os.O_ACCMODE != os.O_RDONLY
    elif event == "os.rename":
        name, writes = arguments[1], True
    else:
        return
    if _watches and not isinstance(name, int) and (caller := sys._getframe().f_back):
        for watch in _watches:
            watch.hear(name, writes, caller)
