"""What a program has compiled to, kept for when the same program meets another problem.

The files are written by the submission's own process, so no other program ever gets them.
"""

import contextlib
import os
import threading
from pathlib import Path

from rl.scoring.protocol import CACHE_FOLDER

_Files = dict[tuple[str, str], bytes]
_MOST_FILES, _MOST_BYTES = 256, 4 << 20


class Compiled:
    def __init__(self, kept_bytes: int = 256 << 20) -> None:
        self._kept_bytes, self._bytes = kept_bytes, 0
        self._files: dict[str, _Files] = {}
        """By the `essence` of the code, the one that was used longest ago first."""
        self._lock = threading.Lock()

    def restore(self, program: str, scratch: Path) -> None:
        """Into the folder of a process that has seen no submission."""
        with self._lock:
            files = self._files.get(program, {})
        for (folder, name), content in files.items():
            (home := scratch / CACHE_FOLDER / folder).mkdir(parents=True, exist_ok=True)
            (home / name).write_bytes(content)

    def keep(self, program: str, scratch: Path) -> None:
        """From the folder of a process that is gone, and that has seen no inputs."""
        files: _Files = {}
        with contextlib.suppress(OSError):
            files = _read(scratch / CACHE_FOLDER)
        with self._lock:
            self._forget(program)
            self._files[program] = files
            self._bytes += _size(program, files)
            while self._bytes > self._kept_bytes:
                self._forget(next(iter(self._files)))

    def _forget(self, program: str) -> None:
        if program in self._files:
            self._bytes -= _size(program, self._files.pop(program))


def _size(program: str, files: _Files) -> int:
    return len(program) + sum(map(len, files.values()))


def _read(cache: Path) -> _Files:
    """Nothing, unless all is plain and small. A link could lead to what it may not read."""
    files: _Files = {}
    room = _MOST_BYTES
    for folder in [] if cache.is_symlink() else _entries(cache):
        if not folder.is_dir(follow_symlinks=False):
            return {}
        for file in _entries(folder):
            room -= file.stat(follow_symlinks=False).st_size
            if not file.is_file(follow_symlinks=False) or room < 0 or len(files) == _MOST_FILES:
                return {}
            files[folder.name, file.name] = Path(file).read_bytes()
    return files


def _entries(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return list(entries)
